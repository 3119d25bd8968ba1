//! The state folder, which several engines may share.
//!
//! ```text
//! format                         the layout's version
//! workspaces/CALLER/NAME/files   a /workspace; `usage` beside it is its last measured size
//!                                `used` has the time of its last use, and `links/` the keys that sign its links
//! workspaces/.transient          those being removed or copied, and those lent to `run --out`
//! history.db                     one record a run; the newest may wait in history.spool
//! skills/CALLER/NAME             what `save_skill` kept
//! drafts/ID                      the changes that `--review` keeps for one folder
//! images/                        root file systems; see `images/store.rs`
//! tokens/HASH                    the name of a token for HTTP; `http-token` has the first in the clear
//! daemon.sock                    a link to the socket of the user's daemon
//! damaged/TIME-RANDOM            something that could not be read, kept for the operator
//! runtimes/                      what `sandboxctl setup` installed
//! cache/                         safe to delete while no engine runs; each holds a shared flock on it
//! ```

mod allowance;
mod changes;
mod copy;
mod damaged;
mod excerpt;
mod files;
mod folder;
mod generated;
mod history;
mod leftovers;
#[cfg(feature = "http")]
mod links;
mod listing;
mod remove;
mod root;
#[cfg(feature = "http")]
mod session_entries;
mod session_tree;
mod tokens;
mod turn;
mod upload;
mod usage;
mod walk;
mod workspace;
mod workspaces;

pub use allowance::{Allowance, NoRoom};
pub use changes::{Changes, Effort, Mark, Written};
pub use damaged::{Damaged, list_damaged, set_aside};
pub use excerpt::{Excerpt, Range};
pub use files::{entries, lock_folder, make_private, write_atomically};
pub use folder::{FileStamp, Folder};
pub use history::{History, Record};
#[cfg(feature = "http")]
pub use links::LinkKeys;
pub use listing::{FileKind, Page, Scope};
pub use remove::remove_tree;
pub use root::Store;
#[cfg(feature = "http")]
pub use session_entries::{Attributes, EntryFacts, EntryWriter};
pub use session_tree::SessionTree;
pub use tokens::{Token, Tokens, no_such_token, random_text, read_token};
pub use turn::take_turn;
pub use upload::{Precondition, Upload};
pub use usage::Usage;
pub use walk::{MAX_DEPTH, is_folder, path_of, unlocked};
pub use workspace::{Lease, PACKAGE_RECORD, Workspace};
pub use workspaces::{NOBODY, Workspaces, fresh_id};
