//! `list_files`, which lists a workspace's folder, a page at a time.

use std::path::Path;

use rmcp::model::ToolAnnotations;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::engine::Offer;
use crate::error::Result;
use crate::paths;
use crate::protocol::Terms;
use crate::store::{FileKind, Page, Scope};
use crate::tools::annotations;
use crate::tools::arguments::ArgumentRules;
use crate::tools::definition::{Category, Dispatch, ResultShape, Tool, ToolContext};
use crate::tools::files::{self, OTHER_KEYS_BYTES, escape, list_page, unescape};
use crate::tools::output::Audience;

pub struct ListFiles;

#[derive(Deserialize, JsonSchema)]
pub struct ListArguments {
    path: Option<String>,
    recursive: Option<bool>,
    cursor: Option<String>,
}

impl Tool for ListFiles {
    type Arguments = ListArguments;
    type Prepared = ListArguments;

    const CATEGORY: Category = Category::Files;
    const RESULT: ResultShape = ResultShape::OwnKeys;
    const ARGUMENT_RULES: ArgumentRules = ArgumentRules::FILES;

    fn name(&self) -> &'static str {
        "list_files"
    }

    fn description(&self, _: &Offer) -> String {
        "List /workspace or a folder in it, recursively by default.".into()
    }

    fn annotations(&self, _: &Offer) -> ToolAnnotations {
        annotations::read_only()
    }

    fn prepare(&self, arguments: ListArguments) -> Result<ListArguments> {
        Ok(arguments)
    }

    async fn run(
        &self,
        arguments: ListArguments,
        terms: Terms,
        context: ToolContext<'_>,
    ) -> Result<Dispatch> {
        let path = arguments.path.unwrap_or_default();
        let scope = if arguments.recursive.unwrap_or(true) { Scope::Everything } else { Scope::Children };
        let from = unescape(&arguments.cursor.unwrap_or_default());
        let audience = context.audience;
        let listed = files::call(context, &path, &terms, |files, path| async move {
            let page = list_page(&files, &path, scope, from).await?;
            Ok((listing(&path, page, audience), None))
        });
        Ok(listed.await)
    }
}

fn listing(folder: &Path, mut page: Page, audience: Audience) -> Value {
    let mut entries = Vec::new();
    let mut bytes = OTHER_KEYS_BYTES;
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
