//! The hints by which a client decides whether to ask its user before a call.
//!
//! A workspace and a session are the sandbox's own, so to change them is not destructive. A call may name any policy
//! on offer, so the most permissive one counts.

use rmcp::model::ToolAnnotations;

use super::code_mode::CodeTool;
use super::files::FileTool;
use super::tools::Tool;
use crate::engine::Offer;
use crate::policy::Writes;

pub fn of(tool: Tool, offer: &Offer) -> ToolAnnotations {
    let policies = || offer.policies.iter();
    let hints = ToolAnnotations::new().read_only(false).destructive(false).idempotent(true).open_world(false);
    match tool {
        Tool::File(FileTool::Read | FileTool::List) | Tool::Code(CodeTool::Search) => hints.read_only(true),
        Tool::File(FileTool::Write) | Tool::CloseSession => hints,
        // It replaces a skill of the same name.
        Tool::Code(CodeTool::SaveSkill) => hints.destructive(true),
        Tool::InstallPackage => hints.open_world(policies().any(|policy| policy.packages.install)),
        Tool::Run(_) | Tool::ExecuteCode | Tool::Shell | Tool::Code(CodeTool::RunSkill) => {
            let reaches_out =
                !offer.servers.is_empty() || policies().any(|policy| !policy.network.allow.is_empty());
            let writes_to_host =
                policies().any(|policy| policy.views().any(|view| matches!(view.writes, Writes::Kept)));
            hints.idempotent(false).destructive(reaches_out || writes_to_host).open_world(reaches_out)
        }
    }
}
