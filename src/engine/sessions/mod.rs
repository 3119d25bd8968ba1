//! Sandboxes that last. Each has a keeper, which closes it once it is idle for too long or its memory is needed.

mod calls;
mod keeper;
mod manage;
mod registry;
mod session;
mod spares;
mod standby;
mod visits;

pub use calls::SessionCall;
pub use keeper::Sessions;
pub use manage::{SessionNetwork, no_such_session};
pub use visits::Entered;
