//! `read_file`, which reads a workspace's file, or a part of it.

use base64::Engine as _;
use rmcp::model::ToolAnnotations;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::engine::Offer;
use crate::error::{Error, Result};
use crate::paths;
use crate::policy::Size;
use crate::protocol::Terms;
use crate::store::{Excerpt, Range};
use crate::tools::annotations;
use crate::tools::arguments::{ArgumentRules, WholeNumber};
use crate::tools::definition::{Category, Dispatch, ResultShape, Tool, ToolContext};
use crate::tools::files::{self, BASE64, Encoding, FileOutput, OTHER_KEYS_BYTES};
use crate::tools::output::{Audience, Picture};
use crate::tools::picture;

/// Of one read. It is sent twice, as data and as text.
const MAX_READ: Size = Size(256 << 10);

/// As base64 it stays under the 5 MB that models accept.
const MAX_IMAGE: Size = Size(3 << 20);

pub struct ReadFile;

#[derive(Deserialize, JsonSchema)]
pub struct ReadArguments {
    path: String,
    start_line: Option<WholeNumber<1>>,
    end_line: Option<WholeNumber<1>>,
    offset: Option<WholeNumber<0>>,
    length: Option<WholeNumber<1>>,
    encoding: Option<Encoding>,
    /// Reaches any path in that session, such as /tmp
    session: Option<String>,
}

pub struct PreparedRead {
    path: String,
    range: Range,
    /// Text and pictures come as base64 too.
    raw: bool,
    session: Option<String>,
}

impl Tool for ReadFile {
    type Arguments = ReadArguments;
    type Prepared = PreparedRead;

    const CATEGORY: Category = Category::Files;
    const RESULT: ResultShape = ResultShape::OwnKeys;
    const ARGUMENT_RULES: ArgumentRules = ArgumentRules::FILES;

    fn name(&self) -> &'static str {
        "read_file"
    }

    fn description(&self, offer: &Offer) -> String {
        format!(
            "Read a file in {}, by lines (from 1) or bytes. A long one comes in parts. Images are shown; binary is base64.",
            files::start(offer)
        )
    }

    fn annotations(&self, _: &Offer) -> ToolAnnotations {
        annotations::read_only()
    }

    fn prepare(&self, arguments: ReadArguments) -> Result<PreparedRead> {
        let ReadArguments { path, start_line, end_line, offset, length, encoding, session } = arguments;
        let by_lines = start_line.is_some() || end_line.is_some();
        if by_lines && (offset.is_some() || length.is_some()) {
            return Err(Error::new(
                "give `offset` and `length`, or `start_line` and `end_line`, but not both kinds",
            ));
        }
        let range = if by_lines {
            let first = start_line.map_or(1, |line| line.0);
            let last = end_line.map_or(u64::MAX, |line| line.0);
            if last < first {
                return Err(Error::new("`end_line` is before `start_line`"));
            }
            Range::Lines { first, last }
        } else {
            let offset = offset.map_or(0, |bytes| bytes.0);
            Range::Bytes { offset, length: length.map_or(u64::MAX, |bytes| bytes.0) }
        };
        Ok(PreparedRead { path, range, raw: encoding == Some(Encoding::Base64), session })
    }

    async fn run(&self, prepared: PreparedRead, terms: Terms, context: ToolContext<'_>) -> Result<Dispatch> {
        let PreparedRead { path, range, raw, session } = prepared;
        let audience = context.audience;
        let done = files::call(context, &path, session, &terms, |files, path| async move {
            let (mut own, picture) =
                files.read(&path, move |file| read(&file, range, raw, audience)).await?.0;
            own["path"] = paths::to_text(&path).into();
            Ok((own, picture))
        });
        Ok(done.await)
    }
}

fn read(file: &std::fs::File, range: Range, raw: bool, audience: Audience) -> std::io::Result<FileOutput> {
    let room = audience.max_result() - OTHER_KEYS_BYTES;
    let mut part = Excerpt::read(file, range, room.min(MAX_READ.0 as usize))?;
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
                Audience::Program => format!("one read is at most {MAX_READ}"),
                _ => "this was cut to what a model can take".into(),
            };
            own["note"] = format!("{limit}; for the rest, call again with `{argument}` {next}").into();
        }
    }
    Ok((own, None))
}

fn read_picture(file: &std::fs::File, kind: &'static str, audience: Audience) -> std::io::Result<FileOutput> {
    let whole = Excerpt::read(file, Range::WHOLE, MAX_IMAGE.0 as usize)?;
    let mut own = json!({ "size": whole.size, "mime_type": kind });
    let why_not = match audience {
        _ if whole.cut => Some(format!("a picture over {MAX_IMAGE} is not shown")),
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
