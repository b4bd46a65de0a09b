//! Traces for users without privileges, through the node's agent. docs/security.md has the promises.
//!
//! The `client` asks by the `protocol`. On the agent's side, `session` finds out who the `caller` is
//! and starts a trace of its own for them. In the reader, the `anonymizer` takes other users'
//! processes out of each interval. The `allow_list` then does so for what was learnt of the node.

mod allow_list;
pub(super) mod anonymizer;
pub(super) mod caller;
pub mod client;
mod protocol;
pub mod session;

pub use self::protocol::refuse;
