//! Why a job's GPUs idle, and what removing each cause would save. docs/verdict.md has the model.
//!
//! `threads` reduces an interval to a `RankTime` for each rank. Once the GPUs' samples have come,
//! `window` makes a `Slice` of the job from those, which `tracker` keeps in a `timeline`.
//! `judge` reads any sum of
//! slices. `turns` adds what ranks lose to each other. `roles` tells the replay which
//! thread is whose.

mod cuda;
pub mod episodes;
pub mod judge;
pub mod judgement;
mod layout;
mod observe;
pub mod phases;
mod roles;
pub mod slice;
mod startups;
pub mod threads;
pub mod timeline;
pub mod tracker;
mod turns;
mod window;
