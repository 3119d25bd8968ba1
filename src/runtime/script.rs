//! Scripts that are given as files: which runtime takes one, what it may import, and how it starts.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::guest::DENO_FLAGS;
use super::{CODE_DIR, KIT, Kind};
use crate::json::without_bom;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Dialect {
    Python,
    Deno,
    Go,
    Shell,
}

fn words<'a>(words: impl IntoIterator<Item = &'a str>) -> Vec<OsString> {
    words.into_iter().map(OsString::from).collect()
}

fn bash(script: &str) -> Vec<OsString> {
    words(["/bin/bash", "-c", script, "sandboxctl"])
}

fn deno() -> Vec<OsString> {
    words(["deno"].into_iter().chain(DENO_FLAGS.split(' ')))
}

impl Dialect {
    /// By the file's ending, or else by its `#!` line.
    pub fn of(file: &Path, content: &[u8]) -> Option<Self> {
        let by_ending = [Self::Python, Self::Deno, Self::Go, Self::Shell]
            .into_iter()
            .find(|dialect| dialect.is_source(file));
        by_ending.or_else(|| {
            let line = without_bom(content).strip_prefix(b"#!")?.split(|byte| *byte == b'\n').next()?;
            str::from_utf8(line).ok()?.split(['/', ' ', '\t', '\r']).find_map(|word| {
                match word.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') {
                    "python" | "uv" => Some(Self::Python),
                    "node" | "deno" => Some(Self::Deno),
                    "sh" | "bash" => Some(Self::Shell),
                    _ => None,
                }
            })
        })
    }

    fn is_source(self, file: &Path) -> bool {
        let endings: &[&str] = match self {
            Self::Python => &["py"],
            Self::Deno => &["js", "mjs", "cjs", "jsx", "ts", "mts", "cts", "tsx"],
            Self::Go => &["go"],
            Self::Shell => &["sh", "bash"],
        };
        endings.iter().any(|ending| file.extension().is_some_and(|own| own.eq_ignore_ascii_case(ending)))
    }

    /// A file as its runtime must get it, however an editor saved it.
    pub fn clean(self, content: &[u8]) -> Vec<u8> {
        let text = without_bom(content);
        match self {
            Self::Shell => with_unix_line_endings(text),
            // The others read any line ending, and a byte order mark that is not before a `#!` line.
            _ if text.starts_with(b"#!") => text.into(),
            _ => content.into(),
        }
    }

    /// Whether a script can get this file by importing it. `path` is from the script's folder.
    pub fn may_import(self, path: &Path) -> bool {
        let is_data =
            self == Self::Deno && path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("json"));
        let is_plain = path.is_relative() && path.iter().all(|part| !part.as_bytes().starts_with(b"."));
        is_plain && (is_data || self.is_source(path))
    }

    pub fn runtime(self) -> Option<Kind> {
        match self {
            Self::Python => Some(Kind::Python),
            Self::Deno => Some(Kind::Deno),
            Self::Go => Some(Kind::Go),
            Self::Shell => None,
        }
    }

    /// The command that reads the script `name` in [`CODE_DIR`] and runs none of it.
    ///
    /// It prints `?PATH` for each file that may be an import, and is answered with a line that has the file's
    /// size, or -1, and then with its bytes. Its last line may be `=` and the JSON of what the script needs.
    pub fn scanner(self, name: &Path) -> Vec<OsString> {
        let own = |file: &str| OsString::from(format!("{KIT}/{file}"));
        let command = match self {
            Self::Python => vec!["python3".into(), own("scan.py")],
            Self::Deno => [deno(), vec![own("scan.ts")]].concat(),
            Self::Go | Self::Shell => bash(include_str!("guest/scan.sh")),
        };
        [command, vec![Path::new(CODE_DIR).join(name).into()]].concat()
    }

    /// The command that runs `file`, before the script's own arguments.
    pub fn command(self, file: &Path, saves_figures: bool) -> Vec<OsString> {
        let command = match self {
            Self::Python if saves_figures => words(["python3", &format!("{KIT}/save_figures.py")]),
            Self::Python => words(["python3"]),
            Self::Deno => deno(),
            // `go run` turns every failure into status 1.
            Self::Go => bash(
                r#"(cd "${1%/*}/" && go build -o /code/.program "./${1##*/}") && exec -a "$1" /code/.program "${@:2}""#,
            ),
            Self::Shell => words(["/bin/bash"]),
        };
        [command, vec![file.into()]].concat()
    }
}

/// bash takes a carriage return for part of a word.
fn with_unix_line_endings(script: &[u8]) -> Vec<u8> {
    // Such as an installer with an archive at its end.
    if script.contains(&0) {
        return script.into();
    }
    if !script.contains(&b'\n') {
        return script.iter().map(|byte| if *byte == b'\r' { b'\n' } else { *byte }).collect();
    }
    let lines = || script.split_inclusive(|byte| *byte == b'\n');
    let is_saved_so =
        lines().find(|line| !line.starts_with(b"#!")).is_some_and(|line| line.ends_with(b"\r\n"));
    // In a file that was saved with LF, those of a here-document are data.
    if !is_saved_so && script.windows(2).any(|pair| pair == b"<<") {
        return script.into();
    }
    let parts = lines().flat_map(|line| line.strip_suffix(b"\r\n").map_or([line, b""], |text| [text, b"\n"]));
    parts.flatten().copied().collect()
}

/// Has a script's command follow the sandbox's import map, if it is deno's.
pub fn use_import_map(argv: &mut Vec<OsString>) {
    if argv.starts_with(&deno()) {
        argv.insert(2, format!("--import-map={}", super::guest::IMPORT_MAP).into());
    }
}

/// `argv`, made to wait until the files on its request pipe are in [`CODE_DIR`].
pub fn after_unpacking(argv: Vec<OsString>) -> Vec<OsString> {
    [bash(include_str!("guest/unpack.sh")), argv].concat()
}

/// The bytes for that pipe.
pub fn pack<'a>(files: impl IntoIterator<Item = (&'a Path, &'a [u8])>) -> Vec<u8> {
    let packed = |(path, content): (&Path, &[u8])| {
        [path.as_os_str().as_bytes(), format!("\0{}\0", content.len()).as_bytes(), content].concat()
    };
    files.into_iter().flat_map(packed).collect()
}
