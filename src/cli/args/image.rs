//! `sandboxctl image`.

use std::path::PathBuf;

use clap::{Subcommand, ValueHint};

use crate::policy::ImageName;

#[derive(Subcommand)]
pub enum ImageAction {
    /// Fetch an image from a registry, with the logins of `docker login`
    Pull {
        /// Such as python:3.13-slim, or REGISTRY/NAME@sha256:DIGEST. It becomes the image's name
        reference: String,
    },
    /// Add an OCI archive, what `docker save` wrote, or a tarball of a root file system
    Import {
        /// A tar file, plain or compressed with gzip or zstd; - for standard input
        #[arg(value_hint = ValueHint::FilePath)]
        file: PathBuf,
        /// The name for policies to use
        name: ImageName,
    },
    /// List the images
    #[command(alias = "ls")]
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Delete an image
    Rm {
        /// The image's name
        name: ImageName,
        /// Even if sessions run on it
        #[arg(long, short)]
        force: bool,
    },
}
