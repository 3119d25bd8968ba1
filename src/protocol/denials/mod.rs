//! Puts each refusal into words, with the narrowest policy line that would lift it.
//!
//! File and network refusals are inferred from what the program printed and from what it could see. The host is
//! never consulted, so a remote caller learns nothing of what exists there.

pub mod error_text;
mod hints;
pub mod sensitive;
mod visibility;

pub use super::remedy::{Lack, OtherPolicy, PolicyEdit, PolicyFile, Reader, shell_word};
pub use error_text::{MAX_SEARCHED, tail};
pub use hints::{
    allowing_helps, denial, disk_floor, limit, list_line, no_installs, not_installed_for_commands,
    reached_by, reached_with_files, stopped_at_limit, syscall, takes_flags, timed_out,
};
pub use visibility::{Place, Visibility};
