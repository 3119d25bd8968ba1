//! `write_file`, which creates or replaces a file in a workspace.

use base64::Engine as _;
use rmcp::model::ToolAnnotations;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::engine::Offer;
use crate::error::{Context, Error, Result};
use crate::paths;
use crate::protocol::Terms;
use crate::tools::annotations;
use crate::tools::arguments::ArgumentRules;
use crate::tools::definition::{Category, Dispatch, ResultShape, Tool, ToolContext};
use crate::tools::files::{self, BASE64, Encoding};

pub struct WriteFile;

#[derive(Deserialize, JsonSchema)]
pub struct WriteArguments {
    path: String,
    content: String,
    encoding: Option<Encoding>,
    session: Option<String>,
}

pub struct PreparedWrite {
    path: String,
    content: Vec<u8>,
    session: Option<String>,
}

impl Tool for WriteFile {
    type Arguments = WriteArguments;
    type Prepared = PreparedWrite;

    const CATEGORY: Category = Category::Files;
    const RESULT: ResultShape = ResultShape::OwnKeys;
    const ARGUMENT_RULES: ArgumentRules = ArgumentRules::FILES.with_large(&["content"]);

    fn name(&self) -> &'static str {
        "write_file"
    }

    fn description(&self, offer: &Offer) -> String {
        format!("Create or replace a file in {}.", files::start(offer))
    }

    fn annotations(&self, _: &Offer) -> ToolAnnotations {
        annotations::changes_sandbox_state()
    }

    fn prepare(&self, arguments: WriteArguments) -> Result<PreparedWrite> {
        if arguments.path.ends_with('/') {
            return Err(Error::new("`path` ends in `/`; name the file too"));
        }
        let mut content = arguments.content.into_bytes();
        if arguments.encoding == Some(Encoding::Base64) {
            content.retain(|byte| !byte.is_ascii_whitespace());
            content = BASE64.decode(content).cannot(|| "read `content` as base64")?;
        }
        Ok(PreparedWrite { path: arguments.path, content, session: arguments.session })
    }

    async fn run(&self, prepared: PreparedWrite, terms: Terms, context: ToolContext<'_>) -> Result<Dispatch> {
        let PreparedWrite { path, content, session } = prepared;
        let written = files::call(context, &path, session, &terms, |files, path| async move {
            let size = content.len();
            files.write(&path, content.into()).await?;
            Ok((json!({ "size": size, "path": paths::to_text(&path) }), None))
        });
        Ok(written.await)
    }
}
