//! The unpacker: this program, started afresh inside a sandbox. It reads an archive from standard input, fills a
//! folder, and prints a line of JSON for each [`UnpackReport`].

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::compression::decompressed;
use super::layer::{SizeBudget, apply_layer};
use super::manifest::{check_blob, describes_image, read_contents};
use super::root_folder::{ImageEdit, RootFolder};
use super::store::ROOT;
use crate::error::{Context, Error, Result};
use crate::policy::{EnvName, EnvValue, Size};
use crate::sandbox::Command;
use crate::sys::{entry, process};

const NAME: &CStr = c"sandboxd-unpack";

/// Holds the [`UnpackJob`].
const VARIABLE: &str = "SANDBOXD_UNPACK";

/// Each name at the top of an image takes a mount.
const MAX_TOP_NAMES: usize = 128;

/// Of all its variables together.
const MAX_ENV_BYTES: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
pub struct UnpackJob {
    /// Empty, and writable.
    pub folder: PathBuf,
    pub max_size: Size,
    pub edits: Vec<(PathBuf, ImageEdit)>,
    /// Folders where runs have their own, and an image may well have files.
    pub covered: Vec<PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub enum UnpackReport {
    Activity(String),
    Finished(Result<Unpacked>),
}

#[derive(Serialize, Deserialize)]
pub struct Unpacked {
    /// A hash of the archive.
    pub archive: String,
    pub env: BTreeMap<EnvName, EnvValue>,
    pub bytes: u64,
}

entry::divert_main!(NAME, main);

fn main() -> ! {
    let job = serde_json::from_str::<UnpackJob>(&std::env::var(VARIABLE).unwrap_or_default());
    report(&UnpackReport::Finished(job.cannot(|| "read what to unpack").and_then(|job| job.run())));
    process::exit(0)
}

fn report(report: &UnpackReport) {
    println!("{}", serde_json::to_string(report).expect("text and numbers"));
}

impl UnpackJob {
    /// The name by which the sandbox's `PATH` must lead to this program.
    pub fn program() -> &'static str {
        NAME.to_str().expect("ASCII")
    }

    /// Makes `command` start the unpacker on this job.
    pub fn start_with(&self, command: &mut Command) {
        // Only a program that refers to this keeps the entry point.
        drop(start_again());
        command.argv = vec![Self::program().into()];
        command.env.insert(VARIABLE.into(), serde_json::to_string(self).expect("text and numbers"));
    }

    /// What an archive is shows only once it is unpacked, since its manifest may come last.
    fn run(&self) -> Result<Unpacked> {
        let root_path = self.folder.join(ROOT);
        let mut root = create(&root_path)?;
        let mut budget = SizeBudget::new(self.max_size);
        let mut hashed = HashedInput(blake3::Hasher::new());
        let input = decompressed(&mut hashed).map_err(|error| error.to_string())?;
        if !apply_layer(input, &root, &mut budget)? {
            return Err("it is empty, or was cut short".into());
        }
        let mut env = BTreeMap::new();
        if describes_image(&root) {
            let archive_path = self.folder.join("archive");
            fs::rename(&root_path, &archive_path).cannot(|| "move the archive")?;
            let archive = std::mem::replace(&mut root, create(&root_path)?);
            budget = SizeBudget::new(self.max_size);
            env = apply_layers(&archive, &root, &mut budget)?;
            fs::remove_dir_all(archive_path).cannot(|| "remove the archive")?;
        }
        check_top(&root)?;
        for (path, edit) in &self.edits {
            root.edit(path, edit).cannot(|| format!("write {}", path.display()))?;
        }
        for folder in self.covered.iter().filter(|folder| root.names(folder).is_ok_and(|it| !it.is_empty())) {
            let warning =
                format!("warning: runs have their own {}, and will not see the image's", folder.display());
            report(&UnpackReport::Activity(warning));
        }
        Ok(Unpacked { archive: hashed.0.finalize().to_string(), env, bytes: budget.used })
    }
}

/// Standard input.
struct HashedInput(blake3::Hasher);

impl io::Read for HashedInput {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = io::stdin().read(buffer)?;
        self.0.update(&buffer[..count]);
        Ok(count)
    }
}

fn create(path: &Path) -> Result<RootFolder> {
    RootFolder::create(path).cannot(|| "make its folder")
}

/// Returns the image's variables.
fn apply_layers(
    archive: &RootFolder,
    root: &RootFolder,
    budget: &mut SizeBudget,
) -> Result<BTreeMap<EnvName, EnvValue>> {
    let contents = read_contents(archive)?;
    if contents.env.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>() > MAX_ENV_BYTES {
        return Err("its variables take more than 64 KiB".into());
    }
    for (index, (path, digest)) in contents.layers.iter().enumerate() {
        let title = format!("layer {} of {}", index + 1, contents.layers.len());
        report(&UnpackReport::Activity(format!("unpacking {title}")));
        let stream = check_blob(archive, path).and_then(|()| decompressed(archive.file(path)?));
        apply_layer(digest.check(stream.cannot(|| format!("read {title}"))?), root, budget)
            .map_err(|error| Error { message: format!("{title}: {}", error.message), ..error })?;
    }
    contents.env.into_iter().map(|(name, value)| Ok((name.try_into()?, value.parse()?))).collect()
}

fn check_top(root: &RootFolder) -> Result<()> {
    let names = root.names("".as_ref()).cannot(|| "list it")?;
    if names.len() > MAX_TOP_NAMES {
        return Err(format!("it has more than {MAX_TOP_NAMES} names in its top folder").into());
    }
    if !["usr", "bin", "etc", "lib", "opt"].iter().any(|folder| root.has(folder)) {
        return Err(Error::new("it has no /usr, /bin, /etc, /lib or /opt, so it is no root file system")
            .hint("make a tarball from inside the root, as with `tar -C ROOT -cf FILE .`"));
    }
    Ok(())
}
