//! What a run can see, and so which of its file and network errors the sandbox caused.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::error_text::{self, FileError};
use super::hints::{self, denial, list_line};
use super::sensitive;
use crate::paths::normalize;
use crate::policy::{Limits, Policy, SyscallName};
use crate::protocol::outcome::{Denial, DenialKind};
use crate::protocol::remedy::{Lack, PolicyEdit, Reader, shell_word};
use crate::sandbox::{PathRefusal, SyscallRefusal};

const MAX_INFERRED: usize = 8;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Visibility {
    policy: String,
    limits: Limits,
    denied_calls: Vec<SyscallName>,
    cwd: PathBuf,
    /// With one, its own report is exact.
    has_relay: bool,
    has_image: bool,
    takes_flags: bool,
    /// Of two at one path, the later counts.
    places: Vec<(String, Place)>,
    pub reader: Reader,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Place {
    /// Not in the view.
    Outside,
    Readable,
    /// In `filesystem.read`, which cannot share a path with `filesystem.write`.
    Listed,
    /// Read-only by `--mount`, which no policy line overrides.
    Mounted,
    Writable,
    /// The run's own folder, where the host may have one too.
    Scratch,
    /// A folder of the run's image.
    Image,
    /// A workspace that is over its limit.
    Full,
    Hidden,
    /// A project's `.env` file or private key.
    Secret,
    /// Read-only, since a tool of the host would run it.
    HostRun,
    /// `/dev/zero`, under the watchdog.
    Uncounted,
}

impl Visibility {
    /// Nothing is in view yet.
    pub fn new(policy: &Policy, cwd: &Path, has_relay: bool) -> Self {
        Self {
            policy: policy.name.clone(),
            limits: policy.limits.clone(),
            denied_calls: policy.syscalls.deny.clone(),
            cwd: cwd.into(),
            has_relay,
            has_image: policy.image.is_some(),
            takes_flags: hints::takes_flags(policy),
            places: Vec::new(),
            reader: Reader::default(),
        }
    }

    pub fn add(&mut self, path: &Path, place: Place) {
        self.places.push((path.to_string_lossy().into(), place));
    }

    fn place(&self, path: &Path) -> Place {
        let around = self.places.iter().filter(|(place, _)| path.starts_with(place));
        around.max_by_key(|(place, _)| place.len()).map_or(Place::Outside, |(_, place)| *place)
    }

    /// Whether the run finds the host's own file at `path`.
    pub fn shows(&self, path: &Path) -> bool {
        let place = self.place(path);
        !matches!(place, Place::Outside | Place::Scratch | Place::Image | Place::Hidden | Place::Secret)
    }

    /// Whether the run has an image's programs or settings at `path`, for which the host's would be no stand-in.
    pub fn is_of_images_system(&self, path: &Path) -> bool {
        self.place(path) == Place::Image && (crate::paths::is_system_path(path) || path.starts_with("/etc"))
    }

    /// The file and network refusals that `output` complains of.
    pub fn infer(&self, output: &str) -> Vec<Denial> {
        self.infer_where(output, |_, place| place == Place::Outside)
    }

    /// As [`Self::infer`], for one who may ask whether the host has a file that the run missed.
    pub fn infer_knowing(&self, output: &str, host_has: impl Fn(&Path) -> bool) -> Vec<Denial> {
        self.infer_where(output, |path, place| {
            let is_own = place == Place::Image && !self.is_of_images_system(path);
            (is_own || matches!(place, Place::Outside | Place::Scratch)) && host_has(path)
        })
    }

    fn infer_where(&self, output: &str, is_withheld: impl Fn(&Path, Place) -> bool) -> Vec<Denial> {
        let explain = |error, word: &str| self.explain(error, word.as_ref(), &is_withheld);
        let mut denials = Vec::new();
        for (error, words) in error_text::files(output) {
            // A program's own name, which often starts the line, is also a path that cannot be written.
            let found = words.into_iter().rev().find_map(|word| explain(error, word));
            denials.extend(found.filter(|denial| !denials.contains(denial) && denials.len() < MAX_INFERRED));
        }
        denials.reverse();
        denials.extend((!self.has_relay && error_text::of_network(output)).then(|| self.no_network(output)));
        denials
    }

    /// The refusal behind an error at `path`, if the sandbox caused it.
    pub fn of_error(&self, error: FileError, path: &Path) -> Option<Denial> {
        self.explain(error, path, |_, place| place == Place::Outside)
    }

    fn explain(
        &self,
        error: FileError,
        path: &Path,
        is_withheld: impl Fn(&Path, Place) -> bool,
    ) -> Option<Denial> {
        let path = normalize(&self.cwd.join(path));
        let caused = match (error, self.place(&path)) {
            (_, Place::Hidden | Place::Secret) | (FileError::ReadOnly, Place::HostRun) => true,
            (FileError::ReadOnly, place) => {
                matches!(
                    place,
                    Place::Outside | Place::Readable | Place::Image | Place::Listed | Place::Mounted
                )
            }
            (FileError::Forbidden, place) => matches!(place, Place::Full | Place::Uncounted),
            (FileError::NowhereToCreate, place) => place == Place::Outside,
            (FileError::Missing, place) => is_withheld(&path, place),
        };
        let write = error != FileError::Missing;
        caused.then(|| self.file(&path, write, if write { self.surely_on_host(&path) } else { &path }))
    }

    /// A grant must exist on the host. A file to be written may not, unless it is a view of its own.
    fn surely_on_host<'a>(&self, path: &'a Path) -> &'a Path {
        let is_a_view = self.places.iter().any(|(place, _)| path == Path::new(place));
        path.parent().filter(|folder| !is_a_view && folder.parent().is_some()).unwrap_or(path)
    }

    fn is_listed(&self, path: &Path) -> bool {
        self.places.iter().any(|(listed, place)| *place == Place::Listed && path == Path::new(listed))
    }

    /// A refusal that tracing found, and that a grant of `wanted` would lift.
    pub fn traced(&self, refusal: &PathRefusal, wanted: &Path) -> Denial {
        self.file(refusal.path.as_ref(), refusal.write, wanted)
    }

    fn file(&self, path: &Path, write: bool, wanted: &Path) -> Denial {
        let target = path.display().to_string();
        let policy = &self.policy;
        let advise = |advice: &str| Denial::new(DenialKind::File, &target, format!("`{target}` {advice}"));
        let change = |why: &str, change: &str| {
            let edit = PolicyEdit::Change(change.into());
            Denial::with_edit(DenialKind::File, &target, &format!("`{target}` {why}"), policy, edit)
        };
        let grant = |why: &str| {
            if let Some(danger) = sensitive::danger(wanted, write).or_else(|| sensitive::danger(path, write))
            {
                return advise(&format!("{why}. Do not grant `{}`: {danger}", wanted.display()));
            }
            // A path cannot be in both lists, and no flag takes it out of one.
            if write && self.is_listed(wanted) {
                let edit = format!("move `{}` from `read` to `write` under `[filesystem]`", wanted.display());
                return change(why, &edit);
            }
            let (key, lack) = match write {
                true => ("filesystem.write", Lack::Write(wanted.into())),
                false => ("filesystem.read", Lack::Read(wanted.into())),
            };
            let line = list_line(key, &wanted.to_string_lossy());
            denial(DenialKind::File, &target, &format!("`{target}` {why}"), policy, &line).lacking(lack)
        };
        let repository = path.ancestors().find(|folder| folder.ends_with(".git")).and_then(Path::parent);
        match (self.place(path), repository) {
            (Place::Hidden, _) => change("is hidden", "take it out of `filesystem.hide`"),
            (Place::Secret, _) => advise(&format!(
                "is hidden, as it may hold secrets. To show it, add `--show {}`",
                shell_word(&path.strip_prefix(&self.cwd).unwrap_or(path).to_string_lossy())
            )),
            (Place::HostRun, _) if write => advise(&format!(
                "is read-only, since a tool on the host may run it unasked. To allow it, add `--mount {}`",
                shell_word(&format!("{}:rw", self.surely_on_host(path).display()))
            )),
            (Place::Full, _) => change(
                "cannot be written: the workspace is over its limit, or the host's disk is nearly full. \
                 Delete files to write again",
                "raise `limits.disk` or `limits.inodes`",
            ),
            (Place::Uncounted, _) => advise(
                "is read-only without a cgroup, as a shared mapping of it could not be counted. \
                 Write to /dev/null, or map anonymous memory",
            ),
            // No line to add: the image may come from `--image`, and the policy's other runs would then fail.
            (Place::Image, _) if write => advise(
                "is part of the image, and read-only; /workspace and /tmp are writable. To change it, use a policy \
                 that has both `image` and `filesystem.root = \"writable\"`",
            ),
            (Place::Outside, _) if write && self.has_image && path.parent() == Some("/".as_ref()) => {
                advise("cannot be made: `/` itself is read-only, whatever the policy. Use /workspace or /tmp")
            }
            (Place::Outside, _) if !self.has_image && sensitive::is_of_system_packages(path) => advise(
                "is not in the sandbox: system packages cannot be installed in a run, which has no root. \
                 Once they are installed on the host, runs find them in /usr. On an image, a run can have a writable root",
            ),
            // A grant would let a run write hooks and config.
            (Place::Readable, Some(repository)) if write => advise(&format!(
                "is read-only, since the host would run the repository's hooks and config. Commit on the host, \
                 or work in a copy: `git clone {} /workspace/copy`",
                shell_word(&repository.to_string_lossy())
            )),
            (Place::Mounted, _) if write => advise("is read-only. To allow it, end its `--mount` with `:rw`"),
            _ if write && self.is_listed(wanted) => grant("is read-only"),
            // A grant would let a run replace the host's programs.
            (Place::Readable, _) if write && crate::paths::is_system_path(path) => {
                advise("is part of the system, and read-only; /workspace and /tmp are writable")
            }
            (Place::Readable | Place::Listed, _) if write => {
                grant("is read-only; /workspace and /tmp are writable")
            }
            _ if write => grant("is not shared with the sandbox; /workspace and /tmp are writable"),
            _ => grant("is not shared with the sandbox"),
        }
    }

    fn no_network(&self, output: &str) -> Denial {
        let host = error_text::wanted_host(output);
        let line = list_line("network.allow", host.unwrap_or("HOST"));
        denial(
            DenialKind::Network,
            host.unwrap_or("network"),
            "the policy has no network",
            &self.policy,
            &line,
        )
        .lacking(if self.takes_flags {
            Lack::Host(host.unwrap_or("HOST").into())
        } else {
            Lack::Network
        })
    }

    pub fn syscall(&self, refusal: &SyscallRefusal) -> Denial {
        hints::syscall(&self.policy, &self.denied_calls, refusal)
    }

    /// The limits that `output` complains of.
    pub fn limits_in(&self, output: &str) -> impl Iterator<Item = Denial> {
        error_text::limits(output, &self.limits)
            .into_iter()
            .map(|which| hints::reached(&self.policy, &self.limits, which).1)
    }
}
