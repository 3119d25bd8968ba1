//! Reads the errors that programs print, in the wordings of libc, Python, deno, node and Go.

use crate::policy::Limits;
use crate::sandbox::Limit;

/// Errors come last, so this much of the end of a stream is searched.
pub const MAX_SEARCHED: usize = 16 << 10;

const NO_NETWORK: &[&str] = &[
    "network is unreachable",
    "enetunreach",
    "temporary failure in name resolution",
    "could not resolve host",
    "failed to lookup address",
    "eai_again",
    "on 127.0.0.1:53",
    "unable to resolve host",
];

const NO_TASK: &[&str] = &[
    "fork: retry",
    "cannot fork",
    "can't start new thread",
    "failed to create new os thread",
    "blockingioerror: [errno 11]",
    "fork: resource temporarily",
];

const TOO_LARGE: &[&str] = &["file too large", "file size limit exceeded"];

const NO_SPACE: &[&str] =
    &["no space left on device", "enospc", "database or disk is full", "disk quota exceeded"];

/// dash leaves out "or directory".
const NO_FILE: [&str; 2] = ["no such file", "directory nonexistent"];
const READ_ONLY: &str = "read-only file system";
const FORBIDDEN: &str = "permission denied";

/// What a file call failed with.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum FileError {
    ReadOnly,
    Forbidden,
    Missing,
    /// The folder of a file that was to be made is missing.
    NowhereToCreate,
}

pub fn tail(text: &str) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(MAX_SEARCHED))..]
}

/// A test of whether `text` has any of some lower-case signs.
fn signs_in(text: &str) -> impl Fn(&[&str]) -> bool + use<> {
    let text = tail(text).to_lowercase();
    move |signs| signs.iter().any(|sign| text.contains(sign))
}

/// The limits that do not kill, by what programs print when they run into one.
pub fn limits(output: &str, limits: &Limits) -> Vec<Limit> {
    let has = signs_in(output);
    // Temporary folders are as large as the smaller of the two.
    let space = if limits.memory < limits.disk { Limit::Memory } else { Limit::Disk };
    let signs = [
        (Limit::Tasks, NO_TASK),
        (Limit::OpenFiles, &["too many open files"]),
        (space, NO_SPACE),
        (Limit::Disk, TOO_LARGE),
    ];
    let mut found = Vec::from_iter(signs.into_iter().filter(|(_, signs)| has(signs)).map(|(limit, _)| limit));
    found.dedup();
    found
}

pub fn of_space(output: &str) -> bool {
    signs_in(output)(NO_SPACE)
}

pub fn of_file_size(output: &str) -> bool {
    signs_in(output)(TOO_LARGE)
}

/// Whether a program minded that a call which most do without was refused.
pub fn of_missing_feature(output: &str) -> bool {
    signs_in(output)(&["function not implemented", "operation not supported", "family not supported"])
}

/// Whether it names any error of a file or of the network that a sandbox can cause.
pub fn of_refusal(output: &str) -> bool {
    files(output).next().is_some() || of_network(output)
}

pub fn of_network(output: &str) -> bool {
    signs_in(output)(NO_NETWORK)
}

/// The host that could not be reached, with its port if that was printed.
pub fn wanted_host(output: &str) -> Option<&str> {
    let after = |lead: &str| as_host(tail(output).rsplit_once(lead)?.1.split(ends_host).next()?);
    let before = |cause: &str| as_host(tail(output).rsplit_once(cause)?.0.rsplit(ends_host).next()?);
    let leads = ["resolve host: ", "dial tcp: lookup ", "dial tcp ", "EAI_AGAIN "];
    let named =
        leads.into_iter().find_map(after).or_else(|| before(": Temporary failure in name resolution"));
    match (named, after("://")) {
        (Some(named), Some(in_url)) if in_url.split(':').next() == Some(named) => Some(in_url),
        (named, in_url) => named.or(in_url),
    }
}

fn ends_host(c: char) -> bool {
    !c.is_ascii_alphanumeric() && !"-.:".contains(c)
}

fn as_host(word: &str) -> Option<&str> {
    Some(word.trim_end_matches(':')).filter(|host| host.contains('.') && host.len() < 260)
}

/// Each file error, the last first, with the words that may be its path.
pub fn files(output: &str) -> impl Iterator<Item = (FileError, Vec<&str>)> {
    tail(output).lines().rev().filter_map(|line| Some((file_error(line)?, named_paths(line))))
}

fn file_error(line: &str) -> Option<FileError> {
    let has = signs_in(line);
    if has(&[READ_ONLY]) {
        Some(FileError::ReadOnly)
    } else if has(&NO_FILE) {
        // A path may have such a word in it too.
        let words = named_paths(line)
            .iter()
            .filter(|path| path.contains('/'))
            .fold(line.to_owned(), |rest, path| rest.replace(path, ""));
        let creates = signs_in(&words)(&["cannot create", "cannot touch", "writefile", "mkdir"]);
        Some(if creates { FileError::NowhereToCreate } else { FileError::Missing })
    } else {
        has(&[FORBIDDEN]).then_some(FileError::Forbidden)
    }
}

/// What may be paths in an error line: its quoted parts, or else what stands beside its cause.
fn named_paths(line: &str) -> Vec<&str> {
    const QUOTES: [char; 5] = ['\'', '"', '`', '‘', '’'];
    // The apostrophe of "can't" opens no quote.
    let rest = line.split_once("n't ").map_or(line, |(_, rest)| rest);
    // A name with an apostrophe is put in double quotes.
    let is_double = rest.find(QUOTES).is_some_and(|at| rest[at..].starts_with('"'));
    let has_apostrophe = is_double && rest.split('"').nth(1).is_some_and(|name| name.contains('\''));
    let mut parts: Vec<&str> = rest.split(if has_apostrophe { &['"'][..] } else { &QUOTES }).collect();
    parts.pop();
    let mut paths: Vec<&str> = parts.into_iter().skip(1).step_by(2).collect();
    if paths.is_empty() {
        paths.extend(unquoted_path(line));
    }
    paths.retain(|path| (1..=libc::PATH_MAX as usize).contains(&path.len()));
    paths
}

fn unquoted_path(line: &str) -> Option<&str> {
    let lower = line.to_ascii_lowercase();
    let cause = NO_FILE.iter().chain(&[READ_ONLY, FORBIDDEN]).find_map(|cause| lower.rfind(cause))?;
    let (before, after) = line.split_at(cause);
    // Ruby: CAUSE @ FUNCTION - PATH (ERRNO)
    if let Some((_, rest)) = after.split_once(" @ ").and_then(|(_, rest)| rest.split_once(" - ")) {
        return rest.split(" (Errno").next();
    }
    let before = before.strip_suffix(": ").or_else(|| before.strip_suffix(" ("))?;
    // apt: SENTENCE - FUNCTION (ERRNO: CAUSE)
    if before.rsplit_once(" (").is_some_and(|(_, errno)| errno.parse::<u8>().is_ok()) {
        return before.split(' ').find(|word| word.starts_with('/'));
    }
    let part = before.rsplit(": ").next()?;
    // dash: cannot open PATH: CAUSE
    if let Some(path) = part.strip_prefix("cannot open ").filter(|_| after == "No such file") {
        return Some(path);
    }
    if part.starts_with('/') {
        return Some(part);
    }
    part.find(" /").map(|start| &part[start + 1..]).or(part.rsplit(' ').next())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_found_in_each_programs_wording() {
        for (line, path) in [
            ("cat: /srv/a: No such file or directory", "/srv/a"),
            ("bash: line 1: /srv/my file: No such file or directory", "/srv/my file"),
            ("FileNotFoundError: [Errno 2] No such file or directory: '/srv/a'", "/srv/a"),
            ("python3: can't open file '/srv/a.py': [Errno 2] No such file or directory", "/srv/a.py"),
            ("NotFound: No such file or directory (os error 2): readfile '/srv/a'", "/srv/a"),
            ("mkdir: cannot create directory ‘/srv’: Read-only file system", "/srv"),
            ("W: Unable to read /srv/a - RealFileExists (2: No such file or directory)", "/srv/a"),
            ("E: Could not open lock file /srv/a - open (13: Permission denied)", "/srv/a"),
            ("E: List directory /srv/a is missing. - Acquire (30: Read-only file system)", "/srv/a"),
            ("java.io.FileNotFoundException: /srv/a (No such file or directory)", "/srv/a"),
            ("No such file or directory @ rb_sysopen - /srv/a (Errno::ENOENT)", "/srv/a"),
            ("cat: /srv/a - b (1).txt: No such file or directory", "/srv/a - b (1).txt"),
            ("sh: 1: cannot open /srv/a: No such file", "/srv/a"),
            ("sh: 1: .: cannot open my file: No such file", "my file"),
            ("open /srv/a: no such file or directory", "/srv/a"),
            ("open data.csv: no such file or directory", "data.csv"),
        ] {
            assert_eq!(named_paths(line), [path], "{line}");
        }
    }
}
