//! The tools that write, read and list a workspace's files.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use base64::Engine as _;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use serde_json::{Value, json};

use super::answer::{Answer, Audience, Picture};
use super::arguments::Arguments;
use super::picture;
use crate::engine::{Caller, Engine, Files, workspace_path};
use crate::error::{Context, Error, Result};
use crate::paths;
use crate::policy::Size;
use crate::protocol::{Failure, Outcome, Terms, Verdict};
use crate::store::{Excerpt, FileKind, Page, Range, Scope};

/// Of one read. It is sent twice, as data and as text.
const LONGEST_READ: Size = Size(256 << 10);

/// As base64 it stays under the 5 MB that models accept.
const LARGEST_IMAGE: Size = Size(3 << 20);

/// What a result takes beside its content or its entries, with a path or a cursor of any usual length.
const OTHER_KEYS: usize = 6000;

pub const PAGE: usize = 200;

pub const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'~');

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum FileTool {
    Write,
    Read,
    List,
}

/// A call's arguments, read.
pub struct FileTask {
    path: PathBuf,
    task: Task,
    terms: Terms,
}

enum Task {
    Write(Vec<u8>),
    /// With `raw`, text and pictures come as base64 too.
    Read {
        range: Range,
        raw: bool,
    },
    List {
        scope: Scope,
        from: PathBuf,
    },
}

/// The result's own keys, and a picture.
type Done = (Value, Option<Picture>);

/// A path as part of a URI or as a cursor, which keeps a name that is not UTF-8.
pub fn escape(path: &Path) -> String {
    percent_encode(path.as_os_str().as_bytes(), ESCAPED).to_string()
}

pub fn unescape(text: &str) -> PathBuf {
    OsStr::from_bytes(&percent_decode_str(text).collect::<Vec<u8>>()).into()
}

impl FileTool {
    pub fn name(self) -> &'static str {
        match self {
            Self::Write => "write_file",
            Self::Read => "read_file",
            Self::List => "list_files",
        }
    }

    /// The required ones, then the optional.
    pub fn arguments(self) -> (&'static [&'static str], &'static [&'static str]) {
        match self {
            Self::Write => (&["path", "content"], &["encoding"]),
            Self::Read => (&["path"], &["start_line", "end_line", "offset", "length", "encoding"]),
            Self::List => (&[], &["path", "recursive", "cursor"]),
        }
    }

    /// For an argument that is not plain text.
    pub fn schema(argument: &str) -> Option<Value> {
        match argument {
            "start_line" | "end_line" | "offset" | "length" => Some(json!({ "type": "integer" })),
            "recursive" => Some(json!({ "type": "boolean" })),
            "encoding" => Some(json!({ "type": "string", "enum": ["utf-8", "base64"] })),
            _ => None,
        }
    }

    pub fn purpose(self) -> String {
        match self {
            Self::Write => "Create or replace a file in /workspace.".into(),
            Self::Read => "Read a file in /workspace, by lines (from 1) or bytes. A long one comes in parts. Images are shown; binary is base64.".into(),
            Self::List => "List /workspace or a folder in it, recursively by default.".into(),
        }
    }

    pub async fn call(
        self,
        engine: &Engine,
        caller: &Caller,
        task: Result<FileTask>,
        audience: Audience,
    ) -> Answer {
        let (outcome, done) = match task {
            Ok(FileTask { path, task, terms }) => {
                let work = async |files| task.run(&files, &workspace_path(&path)?, audience).await;
                engine.file_call(caller, (self.name(), &path), &terms, work).await
            }
            Err(error) => {
                (engine.turn_away(caller, self.name(), false, Outcome::failed(Verdict::Refused, error)), None)
            }
        };
        let (own, picture) = done.unwrap_or_default();
        let size = own["content"].as_str().map_or(0, str::len);
        crate::json::offload(size, || Answer::with_keys(outcome, own, picture)).await
    }

    pub fn parse(self, given: &[u8]) -> Result<FileTask> {
        let (required, optional) = self.arguments();
        let mut args = Arguments::new(given, required, &[optional, &["policy", "workspace"]].concat())?;
        let path =
            if self == Self::List { args.text("path")?.unwrap_or_default() } else { args.required("path")? };
        let raw = match args.text("encoding")?.unwrap_or_default().to_lowercase().as_str() {
            "" | "utf-8" | "utf8" | "text" => false,
            "base64" => true,
            other => return Err(Error::new(format!("unknown encoding `{other:.64}`; use utf-8 or base64"))),
        };
        let task = match self {
            Self::Write if path.ends_with('/') => {
                return Err(Error::new("`path` ends in `/`; name the file too"));
            }
            Self::Write => {
                let mut content = args.required("content")?.into_bytes();
                if raw {
                    content.retain(|byte| !byte.is_ascii_whitespace());
                    content = BASE64.decode(content).cannot(|| "read `content` as base64")?;
                }
                Task::Write(content)
            }
            Self::Read => Task::Read { range: range(&mut args)?, raw },
            Self::List => {
                let scope = match args.json_text("recursive").as_deref() {
                    Ok("null" | "true") => Scope::Everything,
                    Ok("false") => Scope::Children,
                    _ => return Err(Error::new("`recursive` must be true or false")),
                };
                Task::List { scope, from: unescape(&args.text("cursor")?.unwrap_or_default()) }
            }
        };
        Ok(FileTask { path: paths::from_text(&path), task, terms: args.terms()? })
    }
}

fn range(args: &mut Arguments) -> Result<Range> {
    let mut number = |name: &str, least: u64| {
        let parse = |text: String| text.trim_end_matches(".0").parse().ok().filter(|number| *number >= least);
        let wrong = || Error::new(format!("`{name}` must be a whole number, {least} or more"));
        args.text(name)?.map(|text| parse(text).ok_or_else(wrong)).transpose()
    };
    match (number("offset", 0)?, number("length", 1)?, number("start_line", 1)?, number("end_line", 1)?) {
        (offset, length, None, None) => {
            Ok(Range::Bytes { offset: offset.unwrap_or(0), length: length.unwrap_or(u64::MAX) })
        }
        (None, None, Some(first), Some(last)) if last < first => {
            Err(Error::new("`end_line` is before `start_line`"))
        }
        (None, None, first, last) => {
            Ok(Range::Lines { first: first.unwrap_or(1), last: last.unwrap_or(u64::MAX) })
        }
        _ => {
            Err(Error::new("give `offset` and `length`, or `start_line` and `end_line`, but not both kinds"))
        }
    }
}

impl Task {
    async fn run(self, files: &Files, path: &Path, audience: Audience) -> Result<Done, Failure> {
        let (mut own, picture) = match self {
            Self::Write(content) => {
                let size =
                    files.finish_upload(files.begin_upload(path).await?, content.into(), 0o644).await?;
                (json!({ "size": size }), None)
            }
            Self::Read { range, raw } => {
                files.read(path, move |file| read(&file, range, raw, audience)).await?.0
            }
            Self::List { scope, from } => {
                return Ok((listing(path, list(files, path, scope, from).await?, audience), None));
            }
        };
        own["path"] = paths::to_text(path).into();
        Ok((own, picture))
    }
}

fn read(file: &std::fs::File, range: Range, raw: bool, audience: Audience) -> std::io::Result<Done> {
    let room = audience.max_result() - OTHER_KEYS;
    let mut part = Excerpt::read(file, range, room.min(LONGEST_READ.0 as usize))?;
    let is_whole = [Range::WHOLE, Range::Lines { first: 1, last: u64::MAX }].contains(&range);
    if let Some(kind) = part.image_type()
        && is_whole
        && !raw
    {
        return read_picture(file, kind, audience);
    }
    let (encoding, content) = loop {
        let text = if raw { None } else { part.text().map(String::from) };
        let encoding = if text.is_some() { "utf-8" } else { "base64" };
        let content = text.unwrap_or_else(|| BASE64.encode(&part.bytes));
        // Escapes can make it six times as long.
        let encoded = serde_json::to_string(&content)?.len();
        if encoded <= room {
            break (encoding, content);
        }
        part = Excerpt::read(file, range, part.bytes.len() * (room * 9 / 10) / encoded)?;
    };
    let mut own = json!({ "size": part.size, "encoding": encoding, "content": content });
    if let Some(offset) = part.next_offset() {
        let (argument, key, next) = match range {
            Range::Lines { first, .. } if part.bytes.ends_with(b"\n") => (
                "start_line",
                "next_line",
                first + part.bytes.iter().filter(|byte| **byte == b'\n').count() as u64,
            ),
            _ => ("offset", "next_offset", offset),
        };
        own[key] = next.into();
        if part.cut {
            let limit = match audience {
                Audience::Program => format!("one read is at most {LONGEST_READ}"),
                _ => "this was cut to what a model can take".into(),
            };
            own["note"] = format!("{limit}; for the rest, call again with `{argument}` {next}").into();
        }
    }
    Ok((own, None))
}

fn read_picture(file: &std::fs::File, kind: &'static str, audience: Audience) -> std::io::Result<Done> {
    let whole = Excerpt::read(file, Range::WHOLE, LARGEST_IMAGE.0 as usize)?;
    let mut own = json!({ "size": whole.size, "mime_type": kind });
    let why_not = match audience {
        _ if whole.cut => Some(format!("a picture over {LARGEST_IMAGE} is not shown")),
        Audience::Model => {
            picture::fault(&whole.bytes, kind).map(|why| format!("the picture is not shown: {why}"))
        }
        _ => None,
    };
    let Some(why_not) = why_not else {
        return Ok((own, Some(Picture { mime_type: kind, data: BASE64.encode(whole.bytes) })));
    };
    let advice = "To see it scaled to fit, call run_python with `from PIL import Image; Image.open(PATH)`; \
        for its bytes, set `encoding` to base64";
    own["note"] = format!("{why_not}. {advice}").into();
    Ok((own, None))
}

/// A page of the folder at `path`. A workspace that has not been made yet is empty.
pub async fn list(files: &Files, path: &Path, scope: Scope, from: PathBuf) -> Result<Page, Failure> {
    let listed = files.look("list", path, move |workspace, path| match workspace {
        Some(workspace) => Ok(workspace.subfolder(path)?.list(scope, &from, PAGE)?),
        None if path == Path::new("") => Ok(Page::default()),
        None => Err(std::io::Error::from_raw_os_error(libc::ENOENT)),
    });
    Ok(listed.await?.0)
}

fn listing(folder: &Path, mut page: Page, audience: Audience) -> Value {
    let mut entries = Vec::new();
    let mut bytes = OTHER_KEYS;
    for (path, (kind, size)) in page.entries {
        let mut entry = json!({ "path": paths::to_text(&folder.join(&path)), "type": kind });
        if kind == FileKind::File {
            entry["size"] = size.into();
        }
        bytes += entry.to_string().len() + 1;
        if bytes > audience.max_result() && !entries.is_empty() {
            page.next = Some(path);
            break;
        }
        entries.push(entry);
    }
    let mut own = json!({ "entries": entries });
    if let Some(next) = page.next {
        own["next_cursor"] = escape(&next).into();
        own["note"] =
            "there are more; call again with `next_cursor` as `cursor`, or list a smaller folder".into();
    }
    own
}
