//! Workspace files as MCP resources, at `workspace://NAME/PATH`.

use std::path::Path;

use base64::Engine as _;
use rmcp::ErrorData;
use rmcp::model::{
    ListResourceTemplatesResult, ListResourcesResult, Resource, ResourceContents, ResourceTemplate,
};

use crate::engine::{Caller, Engine, workspace_path};
use crate::policy::Size;
use crate::protocol::{Outcome, Terms, Verdict};
use crate::store::{Excerpt, Range, Scope};
use crate::tools::files::{BASE64, escape, unescape};

const SCHEME: &str = "workspace://";

/// A resource has no ranges, and common clients stop at 10 MiB a message.
const MAX_RESOURCE: Size = Size(4 << 20);

pub fn uri_of(workspace: &str, path: &Path) -> String {
    format!("{SCHEME}{workspace}/{}", escape(path))
}

pub fn templates() -> ListResourceTemplatesResult {
    let template = ResourceTemplate::new(format!("{SCHEME}{{workspace}}/{{+path}}"), "Workspace file");
    ListResourceTemplatesResult::with_all_items(vec![template])
}

/// A page of the files in the workspace that the caller's tools use by default.
pub async fn list(
    engine: &Engine,
    caller: &Caller,
    cursor: Option<String>,
) -> Result<ListResourcesResult, ErrorData> {
    let files = engine.files(caller, &Terms::default()).map_err(|cause| failure(cause.into()))?;
    let page = match files.list(Path::new(""), Scope::Files, unescape(&cursor.unwrap_or_default())).await {
        // Clients ask unprompted, and a policy that keeps no files has none.
        Err(failure) if failure.verdict() == Verdict::Refused => Default::default(),
        listed => listed.map_err(|cause| failure(cause.into()))?,
    };
    let resources = page.entries.iter().map(|(path, (_, size))| {
        Resource::new(uri_of(files.name(), path), crate::paths::to_text(path)).with_size(*size)
    });
    let mut result = ListResourcesResult::with_all_items(resources.collect());
    result.next_cursor = page.next.as_deref().map(escape);
    Ok(result)
}

/// The `contents` member of the reply.
pub async fn read(engine: &Engine, caller: &Caller, uri: String) -> Result<String, ErrorData> {
    let named = Some(serde_json::json!({ "uri": uri }));
    let Some((name, path)) = uri.strip_prefix(SCHEME).and_then(|rest| rest.split_once('/')) else {
        return Err(ErrorData::invalid_params(format!("a resource's URI is {SCHEME}NAME/PATH"), named));
    };
    let path = unescape(path);
    let terms = Terms { workspace: Some(name.into()), ..Terms::default() };
    let (outcome, contents) = engine
        .file_call(caller, ("resources/read", &path), &terms, async |files| {
            let encode =
                move |file| Ok(format!(r#""contents":[{}]"#, serde_json::to_string(&contents(&file, uri)?)?));
            Ok(files.read(&workspace_path(&path)?, encode).await?.0)
        })
        .await;
    contents.ok_or_else(|| ErrorData { data: named, ..failure(outcome) })
}

fn contents(file: &std::fs::File, uri: String) -> std::io::Result<ResourceContents> {
    let mut whole = Excerpt::read(file, Range::WHOLE, MAX_RESOURCE.0 as usize)?;
    if whole.cut {
        return Err(std::io::Error::other(format!(
            "it is over {MAX_RESOURCE}; use read_file, which takes a range"
        )));
    }
    let kind = whole.image_type().unwrap_or("application/octet-stream");
    Ok(match whole.text() {
        Some(text) => ResourceContents::text(text, uri),
        None => ResourceContents::blob(BASE64.encode(&whole.bytes), uri).with_mime_type(kind),
    })
}

fn failure(outcome: Outcome) -> ErrorData {
    let message = outcome.error.unwrap_or_default();
    match outcome.outcome {
        Verdict::Refused => ErrorData::invalid_params(message, None),
        Verdict::Error => ErrorData::resource_not_found(message, None),
        _ => ErrorData::internal_error(message, None),
    }
}
