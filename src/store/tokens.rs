//! Bearer tokens. Each is a file that is named by the token's hash, so a check is one read, and what any engine
//! on this state folder has revoked is gone for all of them.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use serde::{Deserialize, Serialize};

use super::damaged::{read_or_set_aside, set_aside};
use super::{lock_folder, make_private, write_atomically};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::policy::is_plain_name;

/// The name of the token in `http-token`.
const FIRST: &str = "default";

/// The hash is a fast one, so a token must be too long to guess.
const MIN_LENGTH: usize = 32;

#[derive(Clone)]
pub struct Tokens {
    root: PathBuf,
}

/// What is kept of a token.
#[derive(Serialize, Deserialize)]
pub struct Token {
    pub name: String,
    /// RFC 3339, in UTC.
    pub created: String,
}

/// 256 random bits, as text that is safe in a header, a URL and a shell.
pub fn random_text() -> String {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).expect("the kernel has random numbers");
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

/// A token as it was pasted or saved.
pub fn read_token(text: &str) -> Result<&str> {
    let secret = text.trim_start_matches('\u{feff}').trim();
    let is_plain = secret.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~+/=".contains(&byte));
    Some(secret).filter(|secret| is_plain && (MIN_LENGTH..=512).contains(&secret.len())).ok_or_else(|| {
        Error::new(format!("a token is {MIN_LENGTH} to 512 letters, digits or any of `-._~+/=`"))
    })
}

/// All of it blocks.
impl Tokens {
    pub fn new(state: impl Into<PathBuf>) -> Self {
        Self { root: state.into() }
    }

    /// The one token that is kept in the clear, for its owner to read.
    pub fn first_file(&self) -> PathBuf {
        self.root.join("http-token")
    }

    pub(super) fn folder(&self) -> PathBuf {
        self.root.join("tokens")
    }

    /// The file that exists for as long as `secret` is valid.
    pub fn file_of(&self, secret: &[u8]) -> PathBuf {
        self.folder().join(blake3::hash(secret).to_hex().as_str())
    }

    pub fn read(file: &std::path::Path) -> Option<Token> {
        let token: Token = serde_json::from_slice(crate::json::without_bom(&fs::read(file).ok()?)).ok()?;
        is_plain_name(&token.name).then_some(token)
    }

    /// By name. A damaged record is set aside, so its token stays refused.
    pub fn list(&self) -> Result<Vec<Token>> {
        let _turn = self.lock()?;
        let mut all: Vec<_> = self.records()?.into_iter().map(|(token, _)| token).collect();
        all.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(all)
    }

    /// Each with its file. The lock must be held.
    fn records(&self) -> Result<Vec<(Token, PathBuf)>> {
        let read = || {
            let mut all = Vec::new();
            for entry in fs::read_dir(self.folder())? {
                let entry = entry?;
                // Such as the draft of an engine that was killed.
                if blake3::Hash::from_hex(entry.file_name().as_encoded_bytes()).is_err() {
                    continue;
                }
                match read_or_set_aside::<Token>(&self.root, &entry.path())? {
                    Some(token) if is_plain_name(&token.name) => all.push((token, entry.path())),
                    Some(_) => drop(set_aside(&self.root, &entry.path(), "its name is not a token's")?),
                    None => {}
                }
            }
            io::Result::Ok(all)
        };
        read().cannot(|| format!("read {}", self.folder().display()))
    }

    /// Returns the token, which is a new one unless `given`. `has_data` says whether an earlier holder left any.
    pub fn create(
        &self,
        name: &str,
        given: Option<&str>,
        has_data: impl FnOnce() -> Result<bool>,
    ) -> Result<String> {
        check_token_name(name)?;
        let secret = given_or_fresh(given)?;
        let _turn = self.lock()?;
        let files = self.files_named(name)?;
        if files.iter().any(|file| *file != self.file_of(secret.as_bytes())) {
            return Err(Error::new(format!("there is a token named `{name}` already"))
                .hint(format!("`sandboxctl token rotate {name}` gives it a new secret"))
                .or_kind(ErrorKind::Conflict));
        }
        if files.is_empty() && has_data()? {
            return Err(Error::new(format!(
                "the workspaces, skills or history of an earlier token named `{name}` are still here"
            ))
            .hint(format!(
                "for the same holder, use `sandboxctl token rotate {name}`; \
                 for someone else, first delete them with `sandboxctl token revoke {name} --purge`"
            ))
            .or_kind(ErrorKind::Conflict));
        }
        self.add(name, &secret).map(|()| secret)
    }

    /// Gives a name a new secret in place of any that it has. A revoked name can get one while it has data.
    pub fn rotate(
        &self,
        name: &str,
        given: Option<&str>,
        has_data: impl FnOnce() -> Result<bool>,
    ) -> Result<String> {
        check_token_name(name)?;
        let secret = given_or_fresh(given)?;
        let _turn = self.lock()?;
        let old = self.files_named(name)?;
        if old.is_empty() && !has_data()? {
            return Err(no_such_token(name));
        }
        self.add(name, &secret)?;
        // The next start would bring back the secret that is in the file.
        if name == FIRST && self.first_file().exists() {
            self.write_first(&format!("{secret}\n"))?;
        }
        self.remove_all_but(&secret, old).map(|()| secret)
    }

    /// False if there was no such token.
    pub fn revoke(&self, name: &str) -> Result<bool> {
        check_token_name(name)?;
        let _turn = self.lock()?;
        let files = self.files_named(name)?;
        // Its record may have been damaged, while the file still holds the secret.
        let is_in_file = name == FIRST && self.first_file().metadata().is_ok_and(|file| file.len() > 0);
        if is_in_file || (name == FIRST && !files.is_empty()) {
            // Emptied and not removed, so that the next start neither restores it nor makes another.
            self.write_first("")?;
        }
        self.remove(&files).map(|()| is_in_file || !files.is_empty())
    }

    /// Runs `purge` while no engine can give `name` a token.
    pub fn while_revoked<T>(&self, name: &str, purge: impl FnOnce() -> Result<T>) -> Result<T> {
        let _turn = self.lock()?;
        if !self.files_named(name)?.is_empty() {
            return Err(Error::new(format!("`{name}` was given a new token meanwhile, so its data is kept")));
        }
        purge()
    }

    /// Makes `http-token` at the first start, or takes up one that the operator put there. True if it holds a token.
    pub fn ensure_first(&self) -> Result<bool> {
        let _turn = self.lock()?;
        let old = self.files_named(FIRST)?;
        let action = || format!("use {}", self.first_file().display());
        let secret = match self.read_first().cannot(action)? {
            None if old.is_empty() => {
                let secret = fresh();
                self.write_first(&format!("{secret}\n")).map(|()| secret)?
            }
            None => return Ok(false),
            Some(text) if text.is_empty() => return Ok(false),
            Some(text) => read_token(&text).cannot(action)?.into(),
        };
        self.add(FIRST, &secret)?;
        self.remove_all_but(&secret, old).map(|()| true)
    }

    /// Text that is no token is the operator's mistake, and is left for an error to name. Anything else is damage.
    fn read_first(&self) -> io::Result<Option<String>> {
        let bytes = match fs::read(self.first_file()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read?,
        };
        match String::from_utf8(bytes) {
            Ok(text) if !text.contains('\0') => Ok(Some(text)),
            _ => set_aside(&self.root, &self.first_file(), "it is not text").map(|_| None),
        }
    }

    fn lock(&self) -> Result<File> {
        let folder = self.folder();
        let lock = || {
            if folder.is_file() {
                set_aside(&self.root, &folder, "it is not a folder")?;
            }
            make_private(&folder)?;
            lock_folder(&folder)
        };
        lock().cannot(|| format!("open {}", folder.display()))
    }

    fn files_named(&self, name: &str) -> Result<Vec<PathBuf>> {
        Ok(self
            .records()?
            .into_iter()
            .filter(|(token, _)| token.name == name)
            .map(|(_, file)| file)
            .collect())
    }

    fn add(&self, name: &str, secret: &str) -> Result<()> {
        let file = self.file_of(secret.as_bytes());
        match Self::read(&file) {
            Some(known) if known.name == name => Ok(()),
            Some(known) => Err(Error::new(format!("that token is in use under the name `{}`", known.name))),
            None => {
                let created = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
                let text = serde_json::json!(Token { name: name.into(), created }).to_string();
                write_atomically(&file, text.as_bytes(), true).cannot(|| format!("write {}", file.display()))
            }
        }
    }

    fn remove_all_but(&self, secret: &str, mut files: Vec<PathBuf>) -> Result<()> {
        files.retain(|file| *file != self.file_of(secret.as_bytes()));
        self.remove(&files)
    }

    fn write_first(&self, text: &str) -> Result<()> {
        let file = self.first_file();
        write_atomically(&file, text.as_bytes(), true).cannot(|| format!("write {}", file.display()))
    }

    /// A power cut must not bring them back.
    fn remove(&self, files: &[PathBuf]) -> Result<()> {
        let remove = |file| fs::remove_file(file).and_then(|()| File::open(self.folder())?.sync_all());
        files.iter().try_for_each(remove).cannot(|| "remove the token")
    }
}

pub fn no_such_token(name: &str) -> Error {
    Error::new(format!("there is no token named `{name}`"))
        .hint("`sandboxctl token list` shows them")
        .or_kind(ErrorKind::NotFound)
}

fn check_token_name(name: &str) -> Result<()> {
    if is_plain_name(name) {
        return Ok(());
    }
    Err(Error::new(
        "a token's name is 1 to 64 letters, digits, `.`, `_` or `-`, and starts with neither `.` nor `-`",
    )
    .or_kind(ErrorKind::InvalidInput))
}

fn given_or_fresh(given: Option<&str>) -> Result<String> {
    Ok(given.map(read_token).transpose()?.map_or_else(fresh, String::from))
}

/// The prefix lets a person, or a scanner, tell what a leaked one is.
fn fresh() -> String {
    format!("sbx_{}", random_text())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_32_to_512_bytes() {
        let is_read = |length| read_token(&"t".repeat(length)).is_ok();
        assert_eq!([31, 32, 512, 513].map(is_read), [false, true, true, false]);
    }
}
