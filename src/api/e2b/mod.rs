//! E2B's API, for its stock SDKs. Each sandbox is a [held session](crate::engine::HeldSession).
//!
//! Requests with an API key go to [`lifecycle`]. Those that name a sandbox go to [`dispatch`], which checks that
//! sandbox's own tokens. The listener in `api::http` owns the connection, and reads the bodies that are not streamed.

mod address;
mod connect;
mod create;
mod dispatch;
mod error;
mod filesystem;
mod interpreter;
mod lifecycle;
mod listing;
mod metrics;
mod process;
mod proxy;
mod sandbox;
mod signature;
mod table;
mod transfers;
mod watch;

pub use address::SandboxAddress;
pub use dispatch::AdmittedRequest;
pub use error::E2bError;
pub use lifecycle::{is_lifecycle_path, serve_lifecycle};
pub use proxy::Tunnel;
pub use sandbox::OwnerKey;
pub use table::SandboxTable;
