//! Writes changes as a patch in git's format. See git-diff(1), "Generating patch text with -p".

use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffTag, capture_diff_slices_deadline, group_diff_ops};

use super::changes::FileChange;
use super::layer::{Layer, Touched};
use super::tree::{FileTree, Node, NodeKind};

/// Both versions of a file are held in memory.
const MAX_FILE: u64 = 256 << 20;

/// After this long on one file, the patch is right but may not be the shortest.
const SEARCH_TIME: Duration = Duration::from_secs(2);

const CONTEXT_LINES: usize = 3;
const NO_BLOB: &str = "0000000000000000000000000000000000000000";
const BASE85: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";

struct Blob {
    /// Git knows three.
    mode: u32,
    bytes: Vec<u8>,
}

impl Blob {
    fn read(tree: &FileTree, path: &Path, node: Option<Node>) -> io::Result<Option<Self>> {
        let Some(node) = node.filter(Node::has_content) else { return Ok(None) };
        if node.size > MAX_FILE {
            return Err(io::Error::other(format!("it is larger than {} MiB", MAX_FILE >> 20)));
        }
        let mut bytes = Vec::new();
        tree.content(path, &node)?.read_to_end(&mut bytes)?;
        Ok(Some(Self { mode: git_mode(&node), bytes }))
    }

    fn id(&self) -> String {
        let mut hash = sha1_smol::Sha1::from(format!("blob {}\0", self.bytes.len()));
        hash.update(&self.bytes);
        hash.digest().to_string()
    }
}

fn git_mode(node: &Node) -> u32 {
    match node.kind {
        NodeKind::Symlink => 0o120000,
        _ if node.mode & 0o100 != 0 => 0o100755,
        _ => 0o100644,
    }
}

/// The patch for one change, with paths from the top of the repository, where the project is at `prefix`. It is
/// empty for what git has no words for, such as a folder.
pub fn patch(layer: &Layer, prefix: &Path, change: &FileChange) -> io::Result<Vec<u8>> {
    let Touched { path, host, draft, .. } = &change.at;
    let name = prefix.join(path);
    let mut out = Vec::new();
    if let Some(from) = &change.from {
        let old_name = prefix.join(&from.path);
        writeln!(out, "diff --git {} {}", quote("a/", &old_name), quote("b/", &name))?;
        let [old, new] = [from.host, *draft].map(|node| node.as_ref().map_or(0, git_mode));
        write_modes(&mut out, old, new)?;
        writeln!(
            out,
            "similarity index 100%\nrename from {}\nrename to {}",
            quote("", &old_name),
            quote("", &name)
        )?;
        return Ok(out);
    }
    match (Blob::read(&layer.host, path, *host)?, Blob::read(&layer.upper, path, *draft)?) {
        (Some(old), Some(new)) if (old.mode ^ new.mode) & libc::S_IFMT != 0 => {
            write_file(&mut out, &name, Some(&old), None)?;
            write_file(&mut out, &name, None, Some(&new))?;
        }
        (old, new) => write_file(&mut out, &name, old.as_ref(), new.as_ref())?,
    }
    Ok(out)
}

fn write_modes(out: &mut Vec<u8>, old: u32, new: u32) -> io::Result<()> {
    if old == new { Ok(()) } else { writeln!(out, "old mode {old:o}\nnew mode {new:o}") }
}

fn write_file(out: &mut Vec<u8>, path: &Path, old: Option<&Blob>, new: Option<&Blob>) -> io::Result<()> {
    let [old_mode, new_mode] = [old, new].map(|blob| blob.map(|blob| blob.mode));
    let [old_bytes, new_bytes] = [old, new].map(|blob| blob.map_or(&[][..], |blob| &blob.bytes));
    if old_mode == new_mode && old_bytes == new_bytes {
        return Ok(());
    }
    let [old_name, new_name] = ["a/", "b/"].map(|side| quote(side, path));
    writeln!(out, "diff --git {old_name} {new_name}")?;
    match (old_mode, new_mode) {
        (Some(old), Some(new)) => write_modes(out, old, new)?,
        (None, Some(new)) => writeln!(out, "new file mode {new:o}")?,
        (old, _) => writeln!(out, "deleted file mode {:o}", old.unwrap_or_default())?,
    }
    let [old_id, new_id] = [old, new].map(|blob| blob.map_or(NO_BLOB.into(), Blob::id));
    if old_id == new_id {
        return Ok(());
    }
    let is_binary = [old_bytes, new_bytes].iter().any(|bytes| bytes[..bytes.len().min(8000)].contains(&0));
    let digits = if is_binary { NO_BLOB.len() } else { 7 };
    let mode = old_mode.filter(|_| old_mode == new_mode).map(|mode| format!(" {mode:o}")).unwrap_or_default();
    writeln!(out, "index {}..{}{mode}", &old_id[..digits], &new_id[..digits])?;
    if is_binary {
        writeln!(out, "GIT binary patch")?;
        return [new_bytes, old_bytes].iter().try_for_each(|bytes| write_literal(out, bytes));
    }
    if old_bytes == new_bytes {
        return Ok(());
    }
    // A tab ends a name that has a space in it.
    let label = |blob: Option<&Blob>, name: String| match blob {
        None => "/dev/null".into(),
        Some(_) if name.contains(' ') => name + "\t",
        Some(_) => name,
    };
    writeln!(out, "--- {}\n+++ {}", label(old, old_name), label(new, new_name))?;
    write_hunks(out, old_bytes, new_bytes)
}

fn write_hunks(out: &mut Vec<u8>, old: &[u8], new: &[u8]) -> io::Result<()> {
    let [old, new] = [old, new].map(|text| Vec::from_iter(text.split_inclusive(|byte| *byte == b'\n')));
    let edits =
        capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(Instant::now() + SEARCH_TIME));
    // How many more lines the new file has before this hunk.
    let mut offset = 0;
    for hunk in group_diff_ops(edits, CONTEXT_LINES) {
        let mut body = Vec::new();
        let mut add = |sign: u8, lines: &[&[u8]]| {
            for line in lines {
                body.push(sign);
                body.extend_from_slice(line);
                if !line.ends_with(b"\n") {
                    body.extend_from_slice(b"\n\\ No newline at end of file\n");
                }
            }
        };
        for (tag, old_range, new_range) in hunk.iter().map(|edit| edit.as_tag_tuple()) {
            if tag == DiffTag::Equal {
                add(b' ', &old[old_range]);
            } else {
                add(b'-', &old[old_range]);
                add(b'+', &new[new_range]);
            }
        }
        let old_count: usize = hunk.iter().map(|edit| edit.old_range().len()).sum();
        let new_count: usize = hunk.iter().map(|edit| edit.new_range().len()).sum();
        let start = hunk.iter().map(|edit| edit.old_range().start).min().unwrap_or_default();
        let range = |start: usize, count: usize| match count {
            0 => format!("{start},0"),
            1 => format!("{}", start + 1),
            _ => format!("{},{count}", start + 1),
        };
        writeln!(
            out,
            "@@ -{} +{} @@",
            range(start, old_count),
            range(start.saturating_add_signed(offset), new_count)
        )?;
        offset += new_count as isize - old_count as isize;
        out.extend(body);
    }
    Ok(())
}

/// Deflated, in base 85, with each line's length as a letter.
fn write_literal(out: &mut Vec<u8>, bytes: &[u8]) -> io::Result<()> {
    writeln!(out, "literal {}", bytes.len())?;
    for line in miniz_oxide::deflate::compress_to_vec_zlib(bytes, 1).chunks(52) {
        out.push(BASE85[9 + line.len()]);
        for group in line.chunks(4) {
            let mut word = [0; 4];
            word[..group.len()].copy_from_slice(group);
            let word = u32::from_be_bytes(word);
            out.extend((0..5).rev().map(|place| BASE85[(word / 85u32.pow(place) % 85) as usize]));
        }
        out.push(b'\n');
    }
    writeln!(out)
}

/// As git writes a path: in quotes, with octal escapes, if it has anything but plain ASCII.
fn quote(side: &str, path: &Path) -> String {
    let bytes = path.as_os_str().as_bytes();
    let escape = |byte: &u8| match byte {
        b'"' | b'\\' => format!("\\{}", *byte as char),
        b' '..=b'~' => (*byte as char).into(),
        _ => format!("\\{byte:03o}"),
    };
    let text: String = bytes.iter().map(escape).collect();
    if text.len() == bytes.len() { format!("{side}{text}") } else { format!("\"{side}{text}\"") }
}
