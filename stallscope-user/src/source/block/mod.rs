//! The `block` source: each bio and request, from its submission to its completion.

pub mod aggregate;
mod busy;
pub mod devices;
mod examples;
pub mod in_flight;
pub mod needs;
pub mod runs;
mod sequential;
pub mod stuck;
