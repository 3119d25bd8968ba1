//! The keys that sign links to a workspace's files: one for each token that has issued any, named as that token's
//! own file is. A link is not stored, and lasts no longer than its key and its token.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::{Tokens, entries, lock_folder, make_private, write_atomically};

type SigningKey = [u8; blake3::KEY_LEN];

/// All of it blocks.
pub struct LinkKeys {
    folder: PathBuf,
    tokens: PathBuf,
}

impl LinkKeys {
    /// `home` is the folder around a workspace's files.
    pub fn new(home: &Path, tokens: &Tokens) -> Self {
        Self { folder: home.join("links"), tokens: tokens.folder() }
    }

    /// Signs for the token whose file is `token`. A key that is missing or damaged is made anew.
    pub fn sign(&self, token: &Path, message: &[u8]) -> io::Result<blake3::Hash> {
        make_private(&self.folder)?;
        let _turn = lock_folder(&self.folder)?;
        let file = self.folder.join(token.file_name().ok_or(io::ErrorKind::InvalidInput)?);
        if let Some(key) = read_key(&file) {
            return Ok(blake3::keyed_hash(&key, message));
        }
        for old in entries(&self.folder).filter(|old| self.live_token(old).is_none()) {
            fs::remove_file(old)?;
        }
        let mut key = SigningKey::default();
        getrandom::fill(&mut key).expect("the kernel has random numbers");
        write_atomically(&file, &key, true).map(|()| blake3::keyed_hash(&key, message))
    }

    /// The file of the token that made this signature, unless it has been revoked.
    pub fn signer(&self, message: &[u8], signature: blake3::Hash) -> Option<PathBuf> {
        // Hashes are compared in constant time.
        let has_signed =
            |file: &PathBuf| read_key(file).is_some_and(|key| blake3::keyed_hash(&key, message) == signature);
        self.live_token(&entries(&self.folder).find(has_signed)?)
    }

    fn live_token(&self, key_file: &Path) -> Option<PathBuf> {
        Some(self.tokens.join(key_file.file_name()?)).filter(|token| token.exists())
    }
}

fn read_key(file: &Path) -> Option<SigningKey> {
    fs::read(file).ok()?.try_into().ok()
}
