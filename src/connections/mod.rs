//! Shares out what connections use, so that no caller can take it all: the connections themselves, the memory held
//! for requests and replies, and the event loops. The Unix socket and HTTP both go by it.

#![forbid(unsafe_code)]

mod event_loops;
mod share;
mod table;

pub use event_loops::EventLoops;
pub use share::{Reservation, SMALL_REQUEST, Share, Unread};
pub use table::{Bounds, ConnectionTable, Full, Handle, Seat, within_descriptor_limit};
