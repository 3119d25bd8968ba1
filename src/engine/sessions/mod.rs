//! Sandboxes that last. Each has a keeper, which closes it once it is idle for too long or its memory is needed.

mod account;
mod calls;
#[cfg(feature = "http")]
mod hold;
mod keeper;
mod manage;
mod registry;
mod session;
mod spares;
mod standby;
mod visits;

#[cfg(feature = "http")]
pub use account::{ACCOUNT, ACCOUNT_HOME, HELD_WORKSPACE};
pub use calls::SessionCall;
#[cfg(feature = "http")]
pub use hold::SessionHold;
pub use keeper::Sessions;
pub use manage::{SessionNetwork, no_such_session};
pub use visits::Entered;
#[cfg(feature = "http")]
pub use visits::has_ended;
