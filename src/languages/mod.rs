//! The languages. Each folder has all that is particular to one runtime: how it is found, its guest code and its
//! package manager. [`Toolchain`] is what a folder provides, and `registry.rs` lists them.

mod defined;
mod definitions;
mod deno;
mod discover;
mod go;
mod guest_files;
mod image;
mod layout;
mod package_manager;
mod probe;
mod python;
mod registry;
mod root;
mod runner;
mod runtime;
mod rustup;
pub mod script;
pub mod setup;
mod shell;
mod system;
mod toolchain;

pub use defined::DEFINED;
pub use definitions::{Definitions, InstalledLanguage};
pub use discover::{Finder, Probed, Runtimes};
pub use guest_files::record_lengths;
pub use layout::{CODE_DIR, GUEST_DIR, HOME, MNT_DATA, OWN_DIR, Tree, VAR_TMP, Variables, WORKSPACE};
pub use package_manager::{InstallJob, InstallRecords, Manager, NotAllowed, Requirement};
pub use registry::{
    Language, TOOLCHAINS, dialect_named, dialects, environment, manager_named, managers, toolchain_named,
    toolchain_of,
};
pub use runner::{Cell, Mode, RunnerOptions, clean_source};
pub use runtime::{Runtime, Stamp, stamp};
pub use shell::BASH as SHELL;
pub use system::{image_edits, make_room_in_etc, thread_budget};
pub use toolchain::{
    BuildCache, Code, Dialect, Forking, Runner, RunnerSetup, Standalone, StartupCache, Toolchain,
};
