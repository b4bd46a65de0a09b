//! The `node` source: the counters of the CPUs, the links and the NFS client.

pub mod health;
pub mod nfs;
