//! The MCP server: tool calls in, result objects out.

mod content;
pub mod lines;
pub mod message;
mod progress;
mod resources;
mod transport;

use std::sync::Arc;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, Implementation, ListResourceTemplatesResult,
    ListResourcesResult, ListToolsResult, PaginatedRequestParams, ReadResourceRequestParams,
    ReadResourceResponse, ReadResourceResult, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use tokio::io::AsyncWrite;
use tokio_util::sync::CancellationToken;

use crate::engine::{Caller, Engine};
use crate::json;
use crate::protocol::WHOLE_RESULT;
use crate::tools::{self, Audience, ToolCall};
use lines::LineSource;
use message::Aside;
use progress::with_progress;

/// Serves one connection until its last reply is written. `gone` fires when the client hangs up.
pub async fn serve(
    engine: Engine,
    caller: Caller,
    lines: impl LineSource,
    writer: impl AsyncWrite + Unpin,
    gone: CancellationToken,
) {
    let (transport, written) = transport::open(lines, writer, gone.clone());
    let service = async {
        match (McpServer { engine, caller, aside: None }).serve_with_ct(transport, gone.child_token()).await {
            Ok(service) => drop(service.waiting().await),
            Err(error) => tracing::debug!(%error, "a connection ended before its first request"),
        }
    };
    tokio::join!(service, written);
}

#[derive(Clone)]
pub struct McpServer {
    pub engine: Engine,
    pub caller: Caller,
    /// Where the server is made for a single request. Otherwise each request brings its own.
    pub aside: Option<Arc<Aside>>,
}

impl McpServer {
    fn aside<'a>(&'a self, context: &'a RequestContext<RoleServer>) -> &'a Aside {
        self.aside.as_ref().or(context.extensions.get()).expect("every transport gives one")
    }
}

impl ServerHandler for McpServer {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().enable_resources().build())
            .with_server_info(Implementation::new("sandboxd", env!("CARGO_PKG_VERSION")))
            .with_instructions(tools::instructions(&self.engine, &self.caller))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        tools::prepare(&self.engine, &self.caller);
        Ok(ListToolsResult::with_all_items(tools::describe(&self.engine, &self.caller, Audience::Model)))
    }

    async fn list_resources(
        &self,
        page: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListResourcesResult, ErrorData> {
        resources::list(&self.engine, &self.caller, page.and_then(|page| page.cursor)).await
    }

    async fn list_resource_templates(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListResourceTemplatesResult, ErrorData> {
        Ok(resources::templates())
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<ReadResourceResponse, ErrorData> {
        let member = resources::read(&self.engine, &self.caller, request.uri).await?;
        self.aside(&context).put_reply(r#""contents":[]"#, member);
        Ok(ReadResourceResult::new(Vec::new()).into())
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let aside = self.aside(&context);
        let cancel = context.ct.child_token();
        let wants_whole = context.meta.get(WHOLE_RESULT).is_some_and(|whole| *whole == true);
        let audience = if wants_whole { Audience::Program } else { Audience::Model };
        let answering = with_progress(&context, |progress, output| {
            let call =
                ToolCall { name: &call.name, arguments: aside.take_arguments(), audience, progress, output };
            tools::call(&self.engine, &self.caller, call, &cancel)
        });
        let pass_on = async {
            aside.cancel.cancelled().await;
            cancel.cancel();
            std::future::pending().await
        };
        let answer = tokio::select! { biased; answer = answering => answer, never = pass_on => never };
        let answer = answer.map_err(|error| ErrorData::invalid_params(error.message, None))?;
        let result = if answer.success {
            CallToolResult::success(Vec::new())
        } else {
            CallToolResult::error(Vec::new())
        };
        let version = context.protocol_version();
        let members =
            json::offload(answer.size(), move || content::result_members(&answer, audience, version)).await;
        aside.put_reply(r#""content":[]"#, members);
        Ok(result.into())
    }
}
