//! The flags of `sandboxctl changes`.

use std::path::PathBuf;

use clap::{Args, Subcommand};

#[derive(Subcommand)]
pub enum ChangesAction {
    /// List what the draft would change
    #[command(visible_alias = "ls")]
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        chosen: ChosenChanges,
    },
    /// Print the changes as a patch for `git apply`
    Diff {
        /// Print the commits that `apply` would bring over instead, each with its patch
        #[arg(long, conflicts_with_all = ["ignored", "paths"])]
        commits: bool,
        #[command(flatten)]
        chosen: ChosenChanges,
    },
    /// Write the changes to the folder, and bring the commits over
    Apply {
        /// Also overwrite what the host has changed meanwhile
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        chosen: ChosenChanges,
    },
    /// Throw changes away, with those that git ignores
    Discard {
        /// Only these files and folders; .git stands for the commits [default: all]
        #[arg(value_name = "PATH")]
        paths: Vec<PathBuf>,
    },
}

#[derive(Args)]
pub struct ChosenChanges {
    /// Also what git ignores
    #[arg(long, visible_alias = "all")]
    pub ignored: bool,
    /// Only these files and folders; .git stands for the commits [default: all]
    #[arg(value_name = "PATH")]
    pub paths: Vec<PathBuf>,
}
