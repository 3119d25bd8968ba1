//! What the tools for a workspace's files share with each other, and with MCP's resources.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use schemars::JsonSchema;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::definition::{Dispatch, ToolContext};
use super::output::{Audience, Picture, ToolOutput};
use crate::engine::{Files, Offer};
use crate::languages::WORKSPACE;
use crate::protocol::{Failure, Terms};
use crate::store::{FileKind, Page};
use crate::{json, paths};

/// What a result takes beside its content or its entries, with a path or a cursor of any usual length.
pub(super) const OTHER_KEYS_BYTES: usize = 6000;

pub const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'~');

#[derive(PartialEq, JsonSchema)]
pub(super) enum Encoding {
    #[schemars(rename = "utf-8")]
    Utf8,
    #[schemars(rename = "base64")]
    Base64,
}

impl<'de> Deserialize<'de> for Encoding {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match String::deserialize(deserializer)?.to_lowercase().as_str() {
            "utf-8" | "utf8" | "text" => Ok(Self::Utf8),
            "base64" => Ok(Self::Base64),
            other => Err(D::Error::custom(format!("unknown encoding `{other:.64}`; use utf-8 or base64"))),
        }
    }
}

/// The result's own keys, and a picture.
pub(super) type FileOutput = (Value, Option<Picture>);

/// Does `work` as a recorded call. It gets the files of the workspace or of the `session`, and `path` resolved for them.
pub(super) async fn call<F: Future<Output = Result<FileOutput, Failure>>>(
    context: ToolContext<'_>,
    path: &str,
    session: Option<String>,
    terms: &Terms,
    work: impl FnOnce(Files, PathBuf) -> F,
) -> Dispatch {
    let ToolContext { engine, caller, tool, .. } = context;
    let path = paths::from_text(path);
    let work = async |files: Files| {
        let resolved = files.resolve(&path)?;
        work(files, resolved).await
    };
    let is_in_sandbox =
        session.is_some() || engine.files(caller, terms).is_ok_and(|it| it.needs_sandbox(&path));
    let (outcome, done) = match is_in_sandbox {
        true => engine.session_file_call(caller, (tool.name(), &path), terms, session.as_deref(), work).await,
        false => engine.file_call(caller, (tool.name(), &path), terms, work).await,
    };
    let (own, picture) = done.unwrap_or_default();
    let size = own["content"].as_str().map_or(0, str::len);
    Dispatch::Done(json::offload(size, || ToolOutput::with_keys(outcome, own, picture)).await)
}

/// The folder that relative paths start from, for a tool's description.
pub(super) fn start(offer: &Offer) -> String {
    let project = offer.policies.iter().find_map(|policy| policy.start_in.as_deref());
    project.map_or(WORKSPACE.into(), paths::to_text)
}

/// A path as part of a URI or as a cursor, which keeps a name that is not UTF-8.
pub fn escape(path: &Path) -> String {
    percent_encode(path.as_os_str().as_bytes(), ESCAPED).to_string()
}

pub fn unescape(text: &str) -> PathBuf {
    OsStr::from_bytes(&percent_decode_str(text).collect::<Vec<u8>>()).into()
}

/// A page of the entries of `folder`, cut to what `audience` can take.
pub fn listing(folder: &Path, mut page: Page, audience: Audience) -> Value {
    let mut entries = Vec::new();
    let mut bytes = OTHER_KEYS_BYTES;
    for (path, (kind, size)) in page.entries {
        let mut entry = json!({ "path": paths::to_text(&folder.join(&path)), "type": kind });
        if kind == FileKind::File {
            entry["size"] = size.into();
        }
        if page.unopened.contains(&path) {
            entry["unlisted"] = "list this folder by its path to see its files".into();
        }
        bytes += entry.to_string().len() + 1;
        if bytes > audience.max_result() && !entries.is_empty() {
            page.next = Some(path);
            break;
        }
        entries.push(entry);
    }
    entries.sort_by_key(|entry| entry.get("unlisted").is_some());
    let mut own = json!({ "entries": entries });
    if let Some(next) = page.next {
        own["next_cursor"] = escape(&next).into();
        own["note"] =
            "there are more; call again with `next_cursor` as `cursor`, or list a smaller folder".into();
    }
    own
}
