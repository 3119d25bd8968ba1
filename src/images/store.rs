//! The images in the state folder, which several engines may share.
//!
//! ```text
//! images/names/NAME       a symlink whose text is the image's ID. A `/` in the name is written as `+`
//! images/ID/image.json    its record
//! images/ID/files/root    its root file system, which never changes
//! ```
//!
//! Whoever fills or uses an image holds a shared flock on its folder. One with no name and no holder is deleted.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind as IoErrorKind};
use std::os::unix::fs::{chown, symlink};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::{Context, Error, ErrorKind, Result};
use crate::policy::{EnvName, EnvValue, ImageName};
use crate::store::{Store, entries, fresh_id, lock_folder, make_private, remove_tree, write_atomically};

const NAMES: &str = "names";
const RECORD: &str = "image.json";
const FILES: &str = "files";
pub(super) const ROOT: &str = "root";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ImageRecord {
    /// Of the manifest, if it was pulled.
    pub digest: Option<String>,
    /// A hash of the archive that it was unpacked from.
    #[serde(default)]
    pub archive: String,
    pub added: String,
    pub bytes: u64,
    pub env: BTreeMap<EnvName, EnvValue>,
    /// What each of its runtimes said of itself in a sandbox, or why it failed, by the toolchain's name.
    pub probes: BTreeMap<String, Result<String, String>>,
}

#[derive(Clone)]
pub struct ImageStore {
    folder: PathBuf,
}

/// An image whose files stay until this is dropped.
#[derive(Debug)]
pub struct StoredImage {
    pub name: ImageName,
    pub record: ImageRecord,
    folder: PathBuf,
    _in_use: File,
}

/// The folder of an image to be.
pub struct StagedImage {
    folder: PathBuf,
    in_use: File,
}

impl StoredImage {
    /// Never given twice.
    pub fn id(&self) -> &Path {
        self.folder.file_name().unwrap_or_default().as_ref()
    }

    pub fn root(&self) -> PathBuf {
        self.folder.join(FILES).join(ROOT)
    }
}

impl StagedImage {
    /// The folder that the unpacker writes.
    pub fn files(&self) -> PathBuf {
        self.folder.join(FILES)
    }

    /// As it would be with this name and record.
    pub fn preview(&self, name: &ImageName, record: &ImageRecord) -> io::Result<StoredImage> {
        if !self.files().join(ROOT).symlink_metadata()?.is_dir() {
            return Err(IoErrorKind::NotADirectory.into());
        }
        let folder = self.folder.clone();
        Ok(StoredImage {
            name: name.clone(),
            record: record.clone(),
            folder,
            _in_use: self.in_use.try_clone()?,
        })
    }
}

impl ImageStore {
    pub fn new(store: &Store) -> Self {
        Self { folder: store.root().join("images") }
    }

    fn link(&self, name: &ImageName) -> PathBuf {
        self.folder.join(NAMES).join(name.as_str().replace('/', "+"))
    }

    /// The id of the image that has this name now.
    pub fn id_of(&self, name: &ImageName) -> Result<PathBuf> {
        match self.link(name).read_link() {
            Err(error) if error.kind() == IoErrorKind::NotFound => {
                let hint = format!(
                    "add it with `sandboxctl image pull {name}`, or `image import`; beside a system \
                    daemon, --image needs one that was added with --local"
                );
                Err(Error::new(format!("there is no image named `{name}`"))
                    .hint(hint)
                    .or_kind(ErrorKind::NotFound))
            }
            found => found.cannot(|| format!("find the image `{name}`")),
        }
    }

    pub fn open(&self, name: &ImageName) -> Result<StoredImage> {
        loop {
            let id = self.id_of(name)?;
            let opened = self.open_id(name, &id);
            // While it had the name, no one was deleting it.
            if self.id_of(name)? == id {
                return opened
                    .cannot(|| format!("open the image `{name}`"))
                    .map_err(|error| error.hint("pull or import it again"));
            }
        }
    }

    fn open_id(&self, name: &ImageName, id: &Path) -> io::Result<StoredImage> {
        let folder = self.folder.join(id);
        let in_use = File::open(&folder)?;
        in_use.try_lock_shared()?;
        let record = serde_json::from_slice(&fs::read(folder.join(RECORD))?)?;
        Ok(StoredImage { name: name.clone(), record, folder, _in_use: in_use })
    }

    /// In order.
    pub fn names(&self) -> Vec<ImageName> {
        let name_of = |link: PathBuf| link.file_name()?.to_str()?.replace('+', "/").parse().ok();
        let mut names: Vec<ImageName> = entries(&self.folder.join(NAMES)).filter_map(name_of).collect();
        names.sort();
        names
    }

    /// `owner` is the payload's uid, when we are root. Blocks.
    pub fn stage(&self, owner: Option<u32>) -> io::Result<StagedImage> {
        make_private(&self.folder.join(NAMES))?;
        let _turn = lock_folder(&self.folder)?;
        let folder = self.folder.join(format!("{:016x}", fresh_id()));
        fs::create_dir(&folder)?;
        let in_use = File::open(&folder)?;
        in_use.lock_shared()?;
        fs::create_dir(folder.join(FILES))?;
        chown(folder.join(FILES), owner, owner)?;
        Ok(StagedImage { folder, in_use })
    }

    /// Gives it the name, which another image may lose. Blocks.
    pub fn publish(&self, staged: &StagedImage, name: &ImageName, record: &ImageRecord) -> io::Result<()> {
        write_atomically(&staged.folder.join(RECORD), &serde_json::to_vec(record)?, false)?;
        let link = staged.folder.join("name");
        symlink(staged.folder.file_name().unwrap_or_default(), &link)?;
        // After a power cut, a name leads to a whole image.
        nix::unistd::syncfs(&staged.in_use)?;
        let _turn = lock_folder(&self.folder)?;
        fs::rename(link, self.link(name))?;
        File::open(self.folder.join(NAMES))?.sync_all()
    }

    /// Takes its name away.
    pub fn remove(&self, name: &ImageName) -> Result<()> {
        self.id_of(name).map_err(|error| error.hint("`sandboxctl image list` shows them all"))?;
        fs::remove_file(self.link(name)).cannot(|| format!("remove the image `{name}`"))
    }

    /// Deletes the images that have no name. Returns whether one had to stay, since it is in use. Blocks.
    pub fn sweep(&self) -> io::Result<bool> {
        if !self.folder.exists() {
            return Ok(false);
        }
        let turn = lock_folder(&self.folder)?;
        // An error here must not make an image look nameless.
        let links = fs::read_dir(self.folder.join(NAMES))?;
        let named: HashSet<PathBuf> =
            links.map(|link| link?.path().read_link()).collect::<io::Result<_>>()?;
        let mut unused = Vec::new();
        let mut has_kept = false;
        for folder in entries(&self.folder) {
            let id = Path::new(folder.file_name().unwrap_or_default());
            if id == Path::new(NAMES) || named.contains(id) {
                continue;
            }
            match File::open(&folder).ok().filter(|lock| lock.try_lock().is_ok()) {
                Some(lock) => unused.push((folder, lock)),
                None => has_kept = true,
            }
        }
        drop(turn);
        unused.iter().try_for_each(|(folder, _)| remove_tree(folder))?;
        Ok(has_kept)
    }
}
