//! What a run on an image sees in place of the host's programs: each of the image's top folders, as a view.

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::settings::{GIT_CONFIG, NETWORK_FILES};
use crate::images::ImageEdit;
use crate::languages::layout::{CODE_DIR, HOME, OWN_DIR, Tree, VAR_TMP, WORKSPACE};
use crate::sandbox::{Access, Entry, Owner, USER_ID};

/// What an image has there is not shown.
const OUR_FOLDERS: [&str; 7] = ["/proc", "/dev", "/sys", "/tmp", WORKSPACE, CODE_DIR, OWN_DIR];

/// Of a folder that is rebuilt from its entries, each of which takes a mount.
const MAX_ENTRIES: usize = 512;

/// Made once, as an image is unpacked, so that its `/etc` takes a single mount.
pub fn image_edits() -> Vec<(PathBuf, ImageEdit)> {
    let account = |line: &str| ImageEdit::Account(line.into());
    let others = [
        ("/etc/passwd", account("root:x:0:0::/root:/bin/sh")),
        ("/etc/passwd", account(&format!("sandbox:x:{USER_ID}:{USER_ID}::{HOME}:/bin/bash"))),
        ("/etc/group", account("root:x:0:")),
        ("/etc/group", account(&format!("sandbox:x:{USER_ID}:"))),
        ("/etc/gitconfig", ImageEdit::DefaultFile(GIT_CONFIG.into())),
        ("/etc/mtab", ImageEdit::Symlink("/proc/self/mounts".into())),
        // Which authorities a run trusts is for its network policy to say.
        ("/etc/ssl/certs/ca-certificates.crt", ImageEdit::Symlink(format!("{OWN_DIR}/ca-certificates.crt"))),
        // apt checks that it has become `_apt`, and a run has only one user.
        ("/etc/apt/apt.conf.d/99sandboxd", ImageEdit::Setting("APT::Sandbox::User \"root\";\n".into())),
        (VAR_TMP, ImageEdit::Folder),
    ];
    let network = NETWORK_FILES.map(|(path, text)| (path, ImageEdit::File(text.into())));
    network.into_iter().chain(others).map(|(path, edit)| (path.into(), edit)).collect()
}

/// The host folder with an image's files. No symlink in it is followed.
pub struct ImageFolder(pub PathBuf);

impl ImageFolder {
    /// Adds the image to the entries that are `ours`.
    pub fn read_only_tree(&self, mut ours: Tree) -> io::Result<Tree> {
        ours.insert(VAR_TMP.into(), Entry::Scratch);
        for place in self.top_places()? {
            let entry = self.entry(&place)?;
            ours.entry(place.into()).or_insert(entry);
        }
        self.make_room(&mut ours)?;
        Ok(ours)
    }

    /// Each top folder is an overlay of its own. `/` stays read-only: a Landlock rule for it would cover every view.
    pub fn writable_tree(&self, mut ours: Tree) -> io::Result<Tree> {
        for place in self.top_places()? {
            let source = self.source(&place);
            let entry = match self.entry(&place)? {
                Entry::MountPoint => Entry::Scratch,
                Entry::Bind(_) if source.is_dir() => Entry::bind(source, Access::Discard, Owner::Payload),
                other => other,
            };
            ours.entry(place.into()).or_insert(entry);
        }
        Ok(ours)
    }

    /// Nothing can be made in a read-only view. So one that lacks the place for an entry of `tree` is replaced by views
    /// of what it holds.
    pub fn make_room(&self, tree: &mut Tree) -> io::Result<()> {
        let blocked =
            |tree: &Tree| tree.iter().find_map(|(path, entry)| self.in_the_way(tree, path.as_ref(), entry));
        while let Some(folder) = blocked(tree) {
            tree.remove(folder.as_os_str());
            let places = self.places_in(&folder)?;
            if places.len() > MAX_ENTRIES {
                let folder = folder.display();
                return Err(io::Error::other(format!("its {folder} has more than {MAX_ENTRIES} entries")));
            }
            for place in places {
                let entry = self.entry(&place)?;
                tree.entry(place.into()).or_insert(entry);
            }
        }
        Ok(())
    }

    /// The read-only view of the image in which `entry` cannot be put at `path`.
    fn in_the_way(&self, tree: &Tree, path: &Path, entry: &Entry) -> Option<PathBuf> {
        let mut around = path.ancestors().skip(1).filter_map(|it| Some((it, tree.get(it.as_os_str())?)));
        let (folder, Entry::Bind(view)) = around.next()? else { return None };
        if view.access != Access::Read || !Path::new(&view.source).starts_with(&self.0) {
            return None;
        }
        let needs_folder = match entry {
            Entry::Bind(bind) => Path::new(&bind.source).is_dir(),
            Entry::Scratch | Entry::EmptyFolder | Entry::MountPoint => true,
            Entry::EmptyFile => false,
            _ => return Some(folder.into()),
        };
        let is = |place: &Path, kind: fn(&fs::Metadata) -> bool| {
            self.source(place).symlink_metadata().is_ok_and(|found| kind(&found))
        };
        let mut parents = path.ancestors().skip(1).take_while(|parent| *parent != folder);
        let has_place = parents.all(|parent| is(parent, fs::Metadata::is_dir))
            && is(path, if needs_folder { fs::Metadata::is_dir } else { fs::Metadata::is_file });
        (!has_place).then(|| folder.into())
    }

    fn source(&self, place: &Path) -> PathBuf {
        self.0.iter().chain(place.iter().skip(1)).collect()
    }

    fn places_in(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        self.source(folder).read_dir()?.map(|entry| Ok(folder.join(entry?.file_name()))).collect()
    }

    fn top_places(&self) -> io::Result<Vec<PathBuf>> {
        let mut places = self.places_in("/".as_ref())?;
        places.retain(|place| !OUR_FOLDERS.iter().any(|ours| place.as_os_str() == OsStr::new(ours)));
        // An empty one gives way to the link `/mnt/data`.
        places
            .retain(|place| place != Path::new("/mnt") || self.entry(place).ok() != Some(Entry::MountPoint));
        Ok(places)
    }

    /// Only what has content takes a mount.
    fn entry(&self, place: &Path) -> io::Result<Entry> {
        let source = self.source(place);
        let kind = source.symlink_metadata()?.file_type();
        Ok(if kind.is_symlink() {
            Entry::Symlink(source.read_link()?.into())
        } else if kind.is_dir() && source.read_dir()?.next().is_none() {
            Entry::MountPoint
        } else {
            Entry::common(source, Owner::System)
        })
    }
}
