//! `edit_file`, which replaces text in a file.

use std::fs::File;
use std::io::{self, Read};

use rmcp::model::ToolAnnotations;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::engine::Offer;
use crate::error::{Error, Result};
use crate::paths;
use crate::protocol::Terms;
use crate::tools::annotations;
use crate::tools::arguments::ArgumentRules;
use crate::tools::definition::{Category, Dispatch, ResultShape, Tool, ToolContext};
use crate::tools::files;
use crate::tools::replace::{self, Edited, MAX_EDITED};

pub struct EditFile;

#[derive(Deserialize, JsonSchema)]
pub struct EditArguments {
    path: String,
    old: String,
    new: String,
    replace_all: Option<bool>,
    session: Option<String>,
}

impl Tool for EditFile {
    type Arguments = EditArguments;
    type Prepared = EditArguments;

    const CATEGORY: Category = Category::Files;
    const RESULT: ResultShape = ResultShape::OwnKeys;
    const ARGUMENT_RULES: ArgumentRules = ArgumentRules::FILES.with_large(&["old", "new"]);

    fn name(&self) -> &'static str {
        "edit_file"
    }

    fn description(&self, _: &Offer) -> String {
        "Replace the exact text `old` in a file. It must match once, unless replace_all.".into()
    }

    fn annotations(&self, _: &Offer) -> ToolAnnotations {
        annotations::changes_sandbox_state().idempotent(false)
    }

    fn prepare(&self, arguments: EditArguments) -> Result<EditArguments> {
        if arguments.old.is_empty() {
            return Err(Error::new("`old` is empty; give the text to replace, or use write_file"));
        }
        if arguments.old == arguments.new {
            return Err(Error::new("`old` and `new` are the same"));
        }
        Ok(arguments)
    }

    async fn run(
        &self,
        arguments: EditArguments,
        terms: Terms,
        context: ToolContext<'_>,
    ) -> Result<Dispatch> {
        let path = arguments.path.clone();
        let edited =
            files::call(context, &path, arguments.session.clone(), &terms, |files, path| async move {
                let mut own = files.edit(&path, move |file| edit(file, &arguments)).await?;
                own["path"] = paths::to_text(&path).into();
                Ok((own, None))
            });
        Ok(edited.await)
    }
}

/// The file's new content, and the result's keys.
fn edit(file: &File, arguments: &EditArguments) -> io::Result<(Vec<u8>, Value)> {
    let mut before = Vec::new();
    file.take(MAX_EDITED.0 + 1).read_to_end(&mut before)?;
    let EditArguments { old, new, replace_all, .. } = arguments;
    let Edited { content, replacements, line } =
        replace::replace(&before, old, new, replace_all.unwrap_or(false)).map_err(io::Error::other)?;
    let own = json!({ "size": content.len(), "replacements": replacements, "line": line });
    Ok((content, own))
}
