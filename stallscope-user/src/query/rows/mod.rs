//! The rows of a summary, in the shape of their JSON. docs/json.md describes each field.

pub mod advice;
pub mod chain;
pub mod code;
pub mod cuda;
pub mod devices;
pub mod events;
pub mod gpus;
pub mod health;
pub mod jobs;
pub mod nodes;
pub mod nvme;
pub mod owners;
pub mod quality;
pub mod slowest;
pub mod steps;
pub mod time;
pub mod waits;
