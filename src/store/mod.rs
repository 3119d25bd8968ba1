//! The state folder, which several engines may share.
//!
//! ```text
//! format                         the layout's version
//! workspaces/CALLER/NAME/files   a /workspace; `usage` beside it is its last measured size
//! workspaces/.transient          those being removed, and those lent to `run --out`
//! history.db                     one record a run; the newest may wait in history.spool
//! skills/CALLER/NAME             what `save_skill` kept
//! tokens/HASH                    the name of a token for HTTP; `http-token` has the first in the clear
//! daemon.sock                    a link to the socket of the user's daemon
//! damaged/TIME-RANDOM            something that could not be read, kept for the operator
//! runtimes/                      what `sandboxctl setup` installed
//! cache/                         safe to delete while no engine runs; each holds a shared flock on it
//! ```

mod changes;
mod damaged;
mod excerpt;
mod files;
mod folder;
mod history;
mod leftovers;
mod listing;
mod remove;
mod root;
mod tokens;
mod turn;
mod upload;
mod usage;
mod walk;
mod workspace;

pub use changes::{Changes, Effort, Mark, Written};
pub use damaged::{Damaged, list_damaged, set_aside};
pub use excerpt::{Excerpt, Range};
pub use files::{entries, lock_folder, make_private, write_atomically};
pub use folder::Folder;
pub use history::{History, Record};
pub use listing::{FileKind, Page, Scope};
pub use remove::remove_tree;
pub use root::Store;
pub use tokens::{Token, Tokens, no_such_token, random_text, read_token};
pub use turn::take_turn;
pub use upload::{NoRoom, Upload};
pub use usage::Usage;
pub use walk::MAX_DEPTH;
pub use workspace::{Lease, NOBODY, Workspace, Workspaces, fresh_id};
