//! The patterns of one `.gitignore`. See gitignore(5).

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::sys::glob;

/// Bounds the work that a hostile file can ask for, for each path.
const MAX_PATTERNS: usize = 4096;
const MAX_PATTERN: usize = 512;

pub struct IgnoreFile(Vec<IgnorePattern>);

struct IgnorePattern {
    /// One for each part of a path, or `None` for any number of parts.
    parts: Vec<Option<CString>>,
    is_negated: bool,
    is_for_folders: bool,
}

impl IgnoreFile {
    pub fn parse(text: &[u8]) -> Self {
        let lines = crate::json::without_bom(text).split(|byte| *byte == b'\n');
        Self(lines.filter_map(IgnorePattern::parse).take(MAX_PATTERNS).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether it ignores `path`, which is from the file's folder. `None` if no pattern matches.
    pub fn judge(&self, path: &Path, is_folder: bool) -> Option<bool> {
        let names = Vec::from_iter(path.iter().filter_map(|name| CString::new(name.as_bytes()).ok()));
        let found =
            self.0.iter().rfind(|pattern| (is_folder || !pattern.is_for_folders) && pattern.matches(&names));
        found.map(|pattern| !pattern.is_negated)
    }
}

/// The pattern that matches only this path.
pub fn exact_pattern(path: &Path) -> Vec<u8> {
    let escape = |byte: &u8| match byte {
        b'\\' | b'*' | b'?' | b'[' | b' ' => vec![b'\\', *byte],
        b'\n' => vec![b'?'],
        _ => vec![*byte],
    };
    [b'/'].into_iter().chain(path.as_os_str().as_bytes().iter().flat_map(escape)).collect()
}

impl IgnorePattern {
    fn parse(line: &[u8]) -> Option<Self> {
        let mut line = line.strip_suffix(b"\r").unwrap_or(line);
        while line.ends_with(b" ") && !line.ends_with(b"\\ ") {
            line = &line[..line.len() - 1];
        }
        if line.is_empty() || line.starts_with(b"#") || line.len() > MAX_PATTERN {
            return None;
        }
        let negated = line.strip_prefix(b"!");
        let line = negated.unwrap_or(line);
        let for_folders = line.strip_suffix(b"/");
        let line = for_folders.unwrap_or(line);
        let mut parts = if line.contains(&b'/') { Vec::new() } else { vec![None] };
        for part in line.strip_prefix(b"/").unwrap_or(line).split(|byte| *byte == b'/') {
            parts.push(if part == b"**" { None } else { Some(CString::new(part).ok()?) });
        }
        // `a/**` is what lies within `a`, and not `a` itself.
        if parts.last() == Some(&None) {
            parts.push(Some(c"*".into()));
        }
        Some(Self { parts, is_negated: negated.is_some(), is_for_folders: for_folders.is_some() })
    }

    fn matches(&self, names: &[CString]) -> bool {
        if let ([None, Some(only)], Some(last)) = (&self.parts[..], names.last()) {
            return glob::matches(only, last);
        }
        // Whether the parts so far can take exactly that many names.
        let mut reached = vec![false; names.len() + 1];
        reached[0] = true;
        for part in &self.parts {
            let Some(first) = reached.iter().position(|is_reached| *is_reached) else { return false };
            let Some(part) = part else {
                reached[first..].fill(true);
                continue;
            };
            for (index, name) in names.iter().enumerate().rev() {
                reached[index + 1] = reached[index] && glob::matches(part, name);
            }
            reached[0] = false;
        }
        reached[names.len()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_mean_what_gitignore_says() {
        let cases = [
            ("*.o", "src/a.o", false, Some(true)),
            ("*.py[cod]  ", "a.pyc", false, Some(true)),
            ("/a.o", "src/a.o", false, None),
            ("doc/*.html", "doc/api/a.html", false, None),
            ("doc/**/*.html", "doc/a.html", false, Some(true)),
            ("**/cache/x", "a/b/cache/x", false, Some(true)),
            ("out/**", "out", true, None),
            ("out/**", "out/a/b", false, Some(true)),
            ("build/", "build", false, None),
            ("build/\r", "a/build", true, Some(true)),
            ("*.log\n!keep.log", "keep.log", false, Some(false)),
            ("#a\n\\#b", "#a", false, None),
            ("#a\n\\#b", "#b", false, Some(true)),
        ];
        for (rules, path, is_folder, expected) in cases {
            assert_eq!(
                IgnoreFile::parse(rules.as_bytes()).judge(path.as_ref(), is_folder),
                expected,
                "{rules} {path}"
            );
        }
    }
}
