//! Reads a draft's git objects, trusting them as little as a fetch would.
//!
//! The host's git never opens the draft's git folder. It gets copies of the object files, packs what the new refs
//! need, and takes that pack in as it would a stranger's: each object is hashed again and checked.

use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, Stdio};

use super::refs::{GitLayer, RefChange};
use super::repository::run;
use crate::error::{Context, Result};

/// Shows all that a commit changes, and runs no program, whatever the host's config and attributes say.
const LOG: [&str; 11] = [
    "log",
    "--binary",
    "--root",
    "--diff-merges=separate",
    "--ignore-submodules=none",
    "--submodule=short",
    "--no-ext-diff",
    "--no-textconv",
    "--no-show-signature",
    "--no-color",
    "--pretty=medium",
];

/// One id a line.
fn tips(changes: &[RefChange]) -> String {
    changes.iter().filter(|change| change.has_commit()).map(|change| format!("{}\n", change.new)).collect()
}

impl GitLayer {
    /// The commits that `changes` would bring to the host, each with its patch. The host's repository gains nothing.
    pub fn log(&self, changes: &[RefChange]) -> Result<Vec<u8>> {
        let tips = tips(changes);
        if tips.is_empty() {
            return Ok(Vec::new());
        }
        let repository = &self.repository;
        let quarantine = repository.temporary_folder()?;
        let info = quarantine.path().join("info");
        let alternates = info.join("alternates");
        let link_to_host = || {
            fs::create_dir(&info)?;
            fs::write(&alternates, repository.common.join("objects").as_os_str().as_bytes())?;
            repository.give_away(&info).and_then(|()| repository.give_away(&alternates))
        };
        link_to_host().cannot(|| "make a temporary folder")?;
        let git = |args: &[&str]| {
            let mut command = repository.git(args)?;
            command.env("GIT_OBJECT_DIRECTORY", quarantine.path());
            Ok(command)
        };
        self.fetch_objects(changes, &git)?;
        run(git(&LOG)?.args(["--stdin", "--not", "--all", "--"]), tips.as_bytes())
    }

    /// Whether the draft's commit `tip` has the host's commit `base` in its history.
    pub(super) fn builds_on(&self, tip: &str, base: &str) -> Result<bool> {
        let folder = self.repository.temporary_folder()?;
        let objects = folder.path().join("objects");
        self.copy_objects(&objects).cannot(|| "copy the draft's git objects")?;
        let mut list = self.repository.git(&["rev-list", "-1", base, "--not", tip])?;
        Ok(run(list.env("GIT_ALTERNATE_OBJECT_DIRECTORIES", &objects), b"")?.is_empty())
    }

    /// Stores the objects that `changes` need where `git` keeps its own.
    pub(super) fn fetch_objects(
        &self,
        changes: &[RefChange],
        git: &dyn Fn(&[&str]) -> Result<Command>,
    ) -> Result<()> {
        let tips = tips(changes);
        let walk = ["rev-list", "--objects", "--quiet", "--stdin", "--not", "--all"];
        let check_whole = || run(&mut git(&walk)?, tips.as_bytes()).map(drop);
        if check_whole().is_ok() {
            return Ok(());
        }
        let folder = self.repository.temporary_folder()?;
        let objects = folder.path().join("objects");
        self.copy_objects(&objects).cannot(|| "copy the draft's git objects")?;
        let known = run(&mut git(&["rev-parse", "--not", "--all"])?, b"")?;
        let pack = folder.path().join("pack");
        let mut packer = git(&["pack-objects", "--revs", "--stdout", "--quiet"])?;
        packer.env("GIT_ALTERNATE_OBJECT_DIRECTORIES", &objects);
        packer.stdout(File::create(&pack).cannot(|| "write a pack")?);
        run(&mut packer, &[tips.as_bytes(), &known].concat())?;
        let pack = Stdio::from(File::open(&pack).cannot(|| "read a pack")?);
        run(git(&["index-pack", "--strict", "--stdin"])?.stdin(pack), b"")?;
        check_whole()
    }

    /// Copies loose objects and packs, and nothing else: `info/alternates` could name any folder of the host.
    fn copy_objects(&self, to: &Path) -> io::Result<()> {
        let upper = &self.layer.upper;
        let is_hex = |name: &str| name.bytes().all(|byte| byte.is_ascii_hexdigit());
        let make = |folder: &Path| fs::create_dir(folder).and_then(|()| self.repository.give_away(folder));
        make(to)?;
        for group in upper.names("objects".as_ref()).iter().filter_map(|name| name.to_str()) {
            if group != "pack" && !(group.len() == 2 && is_hex(group)) {
                continue;
            }
            make(&to.join(group))?;
            let folder = Path::new("objects").join(group);
            for name in upper.names(&folder).iter().filter_map(|name| name.to_str()) {
                let is_object = is_hex(name) || name.ends_with(".pack") || name.ends_with(".idx");
                // What is not a regular file is a whiteout, or no object.
                if let Some(mut object) = is_object.then(|| upper.open(&folder.join(name)).ok()).flatten() {
                    let copy = to.join(group).join(name);
                    io::copy(&mut object, &mut File::create(&copy)?)?;
                    self.repository.give_away(&copy)?;
                }
            }
        }
        Ok(())
    }
}
