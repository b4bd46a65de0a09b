//! The real binary under a real Slurm and a real kubelet. Those run in guests, which these tests drive.

mod control_plane;
mod guest;
mod kubernetes;
mod slurm;
