//! Who each process is. Every source attributes its observations by this, so it is never off.

pub mod cgroups;
pub mod limits;
pub mod needs;
mod peers;
pub mod ranks;
pub mod table;
pub mod workloads;
