//! One module for each family of probes.

mod bio;
mod context;
mod cuda;
mod data;
mod nvme;
mod nvmet;
mod process;
mod request;
mod scheduler;
