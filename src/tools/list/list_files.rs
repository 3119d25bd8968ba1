//! `list_files`, which lists a workspace's folder, a page at a time.

use rmcp::model::ToolAnnotations;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::engine::Offer;
use crate::error::Result;
use crate::protocol::Terms;
use crate::store::Scope;
use crate::tools::annotations;
use crate::tools::arguments::ArgumentRules;
use crate::tools::definition::{Category, Dispatch, ResultShape, Tool, ToolContext};
use crate::tools::files::{self, listing, unescape};
use crate::tools::output::Audience;

pub struct ListFiles;

#[derive(Deserialize, JsonSchema)]
pub struct ListArguments {
    path: Option<String>,
    recursive: Option<bool>,
    cursor: Option<String>,
    session: Option<String>,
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

    fn description(&self, offer: &Offer) -> String {
        format!("List {} or a folder in it, recursively by default.", files::start(offer))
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
        let scope = match (arguments.recursive.unwrap_or(true), context.audience) {
            (false, _) => Scope::Children,
            (true, Audience::Program) => Scope::Everything,
            (true, _) => Scope::Own,
        };
        let from = unescape(&arguments.cursor.unwrap_or_default());
        let audience = context.audience;
        let listed = files::call(context, &path, arguments.session, &terms, |files, path| async move {
            let page = files.list(&path, scope, from).await?;
            Ok((listing(&path, page, audience), None))
        });
        Ok(listed.await)
    }
}
