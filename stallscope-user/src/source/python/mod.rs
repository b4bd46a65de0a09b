//! Samples the stacks of the jobs' Python threads, without pausing them.
//!
//! py-spy trusts the memory and the binaries that it reads, so it runs in a child process. `serve`,
//! `interpreters`, `threads` and `names` are the child's side of `protocol`. In the tracer,
//! `sampler` asks the `child` for one process at a time, as often as `pace` allows.

mod child;
pub mod feed;
mod frames;
mod interpreters;
mod names;
pub mod needs;
mod pace;
mod protocol;
mod sampler;
pub mod serve;
mod setbacks;
mod threads;
