//! The `nvme` and `nvme_target` sources: commands, paths and controllers.

pub mod aggregate;
pub mod drivers;
pub mod needs;
pub mod paths;
pub mod round_trips;
