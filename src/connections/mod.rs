//! Shares out what connections use, so that no caller can take it all: the connections themselves, the memory held
//! for requests and replies, and the engine's thread. The Unix socket and HTTP both go by it.

#![forbid(unsafe_code)]

mod share;
mod table;

pub use share::{Reservation, SMALL_REQUEST, Share, Unread};
pub use table::{Bounds, ConnectionTable, Full, Handle, Seat, within_descriptor_limit};
