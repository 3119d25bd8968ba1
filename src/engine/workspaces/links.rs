//! Links by which anyone can download one file, for a while.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::file_work::FileWork;
use super::files::Files;
use super::transfers::Download;
use crate::policy::is_plain_name;
use crate::protocol::Failure;
use crate::store::{LinkKeys, Tokens};

/// Whoever shows a link has proved nothing yet, so all of them share the turns of one caller.
const STRANGERS: &str = "";

/// All that a link says. Its signature covers the rest.
#[derive(Clone)]
pub struct FileLink {
    pub caller: String,
    pub workspace: String,
    pub path: PathBuf,
    /// In seconds since 1970.
    pub expires: u64,
    pub signature: blake3::Hash,
}

pub enum LinkFault {
    /// It is forged, or its token or its workspace is gone.
    Unknown,
    Expired,
    /// Its path holds no regular file any more.
    NoFile,
}

impl FileLink {
    /// Neither name can hold a slash, so no two links have the same text.
    fn message(&self) -> Vec<u8> {
        let Self { caller, workspace, expires, path, .. } = self;
        [format!("{caller}/{workspace}/{expires}/").as_bytes(), path.as_os_str().as_bytes()].concat()
    }
}

fn since_1970() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

impl Files {
    /// A link to the regular file at `path`. It ends with the token whose file is `token`, if not before.
    pub async fn link(
        &self,
        path: &Path,
        lifetime: Duration,
        tokens: &Tokens,
        token: PathBuf,
    ) -> Result<FileLink, Failure> {
        let workspace = self.existing_lease().await?;
        let keys = LinkKeys::new(workspace.home(), tokens);
        let mut link = FileLink {
            caller: self.grant.caller.clone(),
            workspace: self.name().into(),
            path: path.into(),
            expires: (since_1970() + lifetime).as_secs() + 1,
            signature: [0; blake3::OUT_LEN].into(),
        };
        let sign = move || {
            workspace.folder()?.read(&link.path)?;
            link.signature = keys.sign(&token, &link.message())?;
            Ok(link)
        };
        self.attempt("link to", path, sign).await
    }
}

impl FileWork {
    /// The link's file, and the file of the token that issued it.
    pub async fn follow(
        self: &Arc<Self>,
        link: FileLink,
        tokens: &Tokens,
    ) -> Result<(Download, PathBuf), LinkFault> {
        // A caller's name is a plain one after a prefix, and so may be longer.
        let is_caller = link
            .caller
            .split_once('-')
            .is_some_and(|(kind, name)| is_plain_name(kind) && is_plain_name(name));
        if !is_caller || !is_plain_name(&link.workspace) {
            return Err(LinkFault::Unknown);
        }
        let workspaces = &self.leases.workspaces;
        let keys = LinkKeys::new(&workspaces.folder(&link.caller, &link.workspace), tokens);
        let message = link.message();
        let signer = Arc::new(move || keys.signer(&message, link.signature).ok_or(LinkFault::Unknown));
        // Before the lease, which would let a stranger hold up a deletion.
        let first_check = signer.clone();
        self.in_turn(STRANGERS, move || first_check()).await?;
        if since_1970().as_secs() >= link.expires {
            return Err(LinkFault::Expired);
        }

        let opened = workspaces.open_existing(&link.caller, &link.workspace).await;
        let workspace = opened.map_err(|_| LinkFault::Unknown)?.counted_as_use();
        let reader = format!("links of {}", link.caller);
        let work = self.clone();
        let own_reader = reader.clone();
        let open = move || {
            // The name may have passed to a new workspace meanwhile.
            let token = signer()?;
            let download = Download::open(work, own_reader, workspace, &link.path);
            Ok((download.map_err(|_| LinkFault::NoFile)?, token))
        };
        self.in_turn(&reader, open).await
    }
}
