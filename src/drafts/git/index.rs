//! Reads and writes git's index, so that the host's git never parses one that a sandbox wrote. See gitformat-index(5).

use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::drafts::tree::FileTree;

const MAX_INDEX: u64 = 256 << 20;
const MAX_PATH: usize = 4096;

/// Where these numbers are among an entry's first ten.
const MTIME: usize = 2;
const MODE: usize = 6;
const SIZE: usize = 9;

const NAME_LENGTH: u16 = 0x0fff;
const STAGE: u16 = 0x3000;
const EXTENDED: u16 = 0x4000;
const INTENT_TO_ADD: u16 = 0x2000;
const SKIP_WORKTREE: u16 = 0x4000;

const SHA1_BYTES: usize = 20;

#[derive(Clone)]
pub struct IndexEntry {
    pub path: Vec<u8>,
    /// What `lstat` said of the file.
    stat: [u32; 10],
    id: Vec<u8>,
    flags: u16,
    extended_flags: u16,
}

impl IndexEntry {
    /// Its mode and id, as `git ls-tree` prints them. `None` for a side of a conflict, or after `git add -N`.
    pub fn version(&self) -> Option<(String, String)> {
        let is_plain = self.flags & STAGE == 0 && self.extended_flags & INTENT_TO_ADD == 0;
        let id = || self.id.iter().map(|byte| format!("{byte:02x}")).collect();
        is_plain.then(|| (format!("{:06o}", self.stat[MODE]), id()))
    }

    /// Tells git whether to pass over the file. Returns whether that is a change.
    pub fn set_skipped(&mut self, is_skipped: bool) -> bool {
        let before = self.extended_flags;
        self.extended_flags = if is_skipped { before | SKIP_WORKTREE } else { before & !SKIP_WORKTREE };
        self.extended_flags != before
    }
}

/// Without its extensions, which git can do without.
pub struct GitIndex {
    pub entries: Vec<IndexEntry>,
    id_bytes: usize,
}

impl GitIndex {
    /// `None` if it is missing or damaged, or is a split or a sparse index.
    pub fn read(tree: &FileTree, path: &Path, id_bytes: usize) -> Option<Self> {
        let file = tree.open(path).ok()?;
        let written = file.metadata().ok()?.mtime();
        let mut bytes = Vec::new();
        file.take(MAX_INDEX).read_to_end(&mut bytes).ok()?;
        let mut index = Self::parse(&bytes, id_bytes)?;
        // Git rereads a file that is as new as the index. Our copy will be newer, so it needs git's mark for those.
        for entry in index.entries.iter_mut().filter(|entry| i64::from(entry.stat[MTIME]) >= written) {
            entry.stat[SIZE] = 0;
        }
        Some(index)
    }

    fn parse(bytes: &[u8], id_bytes: usize) -> Option<Self> {
        let mut rest = bytes.get(..bytes.len().checked_sub(id_bytes)?)?.strip_prefix(b"DIRC")?;
        let version = take_u32(&mut rest).filter(|version| (2..=4).contains(version))?;
        let mut entries = Vec::<IndexEntry>::new();
        // In version 4, a few bytes can stand for a long path.
        let mut budget = MAX_INDEX as usize;
        for _ in 0..take_u32(&mut rest)? {
            let before = rest.len();
            let mut stat = [0; 10];
            for number in &mut stat {
                *number = take_u32(&mut rest)?;
            }
            let id = rest.split_off(..id_bytes)?.to_vec();
            let flags = take_u16(&mut rest)?;
            let extended_flags = if flags & EXTENDED == 0 { 0 } else { take_u16(&mut rest)? };
            let mut path = Vec::new();
            if version == 4 {
                let previous = entries.last().map_or(&[][..], |entry| &entry.path);
                path.extend(&previous[..previous.len().checked_sub(take_varint(&mut rest)?)?]);
            }
            path.extend(rest.split_off(..rest.iter().position(|byte| *byte == 0)?)?);
            rest.split_off(..if version == 4 { 1 } else { padding(before - rest.len()) })?;
            budget = budget.checked_sub(path.len())?;
            entries.push(IndexEntry { path, stat, id, flags, extended_flags });
        }
        while !rest.is_empty() {
            // Only an extension whose name starts with a capital is optional.
            rest.split_off(..4).filter(|name| name[0].is_ascii_uppercase())?;
            let size = take_u32(&mut rest)?;
            rest.split_off(..size as usize)?;
        }
        Some(Self { entries, id_bytes })
    }

    /// In version 3.
    pub fn into_bytes(mut self) -> Vec<u8> {
        self.entries.sort_by(|a, b| (&a.path, a.flags & STAGE).cmp(&(&b.path, b.flags & STAGE)));
        let mut out = b"DIRC".to_vec();
        out.extend([3, self.entries.len() as u32].map(u32::to_be_bytes).as_flattened());
        for IndexEntry { path, stat, id, flags, extended_flags } in &self.entries {
            let start = out.len();
            out.extend(stat.map(u32::to_be_bytes).as_flattened());
            out.extend(id);
            let flags = flags & !(EXTENDED | NAME_LENGTH) | path.len().min(NAME_LENGTH.into()) as u16;
            match extended_flags {
                0 => out.extend(flags.to_be_bytes()),
                _ => out.extend([flags | EXTENDED, *extended_flags].map(u16::to_be_bytes).as_flattened()),
            }
            out.extend(path);
            out.resize(out.len() + padding(out.len() - start), 0);
        }
        match self.id_bytes {
            SHA1_BYTES => out.extend(sha1_smol::Sha1::from(&out).digest().bytes()),
            // As git writes under `index.skipHash`.
            length => out.resize(out.len() + length, 0),
        }
        out
    }
}

/// How many zeros end an entry of this length.
fn padding(length: usize) -> usize {
    8 - length % 8
}

fn take_u16(rest: &mut &[u8]) -> Option<u16> {
    Some(u16::from_be_bytes(rest.split_off(..2)?.try_into().ok()?))
}

fn take_u32(rest: &mut &[u8]) -> Option<u32> {
    Some(u32::from_be_bytes(rest.split_off(..4)?.try_into().ok()?))
}

/// The "offset encoding" of gitformat-pack(5).
fn take_varint(rest: &mut &[u8]) -> Option<usize> {
    let mut value = 0;
    while value <= MAX_PATH {
        let byte = rest.split_off_first()?;
        value |= usize::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = (value + 1) << 7;
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property::{cases, damaged};

    #[test]
    fn what_is_read_of_a_damaged_index_can_be_written_and_read_again() {
        let entry = |(path, extended_flags): (&str, u16)| IndexEntry {
            path: path.into(),
            stat: [0o100644; 10],
            id: vec![7; SHA1_BYTES],
            flags: 0,
            extended_flags,
        };
        let entries = [("a", 0), ("b/c", SKIP_WORKTREE), ("longer/name", INTENT_TO_ADD)].map(entry).into();
        let mut sample = GitIndex { entries, id_bytes: SHA1_BYTES }.into_bytes();
        assert_eq!(GitIndex::parse(&sample, SHA1_BYTES).unwrap().into_bytes(), sample);
        cases(500, |random| {
            // The last byte of the version.
            sample[7] = random.u8(2..=4);
            if let Some(index) = GitIndex::parse(&damaged(random, &sample), SHA1_BYTES) {
                let written = index.into_bytes();
                assert_eq!(GitIndex::parse(&written, SHA1_BYTES).unwrap().into_bytes(), written);
            }
        });
    }
}
