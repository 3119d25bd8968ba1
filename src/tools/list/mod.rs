//! The list of tools, each defined in a file beside this one.

mod close_session;
mod delete_workspace;
mod edit_file;
mod exec;
mod execute_code;
mod find_session;
mod install_package;
mod list_files;
mod read_file;
mod run_handler;
mod run_skill;
mod save_skill;
mod search_tools;
mod shell;
mod write_file;

use super::definition::DynTool;
use crate::languages::Language;

/// In the order in which clients see them.
pub static TOOLS: &[&dyn DynTool] = &[
    &run_handler::RunHandler(Language::Python),
    &run_handler::RunHandler(Language::JavaScript),
    &run_handler::RunHandler(Language::TypeScript),
    &execute_code::ExecuteCode,
    &shell::ShellCommand,
    &install_package::InstallPackage,
    &close_session::CloseSession,
    &write_file::WriteFile,
    &edit_file::EditFile,
    &read_file::ReadFile,
    &list_files::ListFiles,
    &search_tools::SearchTools,
    &run_skill::RunSkill,
    &save_skill::SaveSkill,
];

/// Only for programs, and never listed. A caller has each if it has the tool of [`TOOLS`] that is named beside it.
pub static PROGRAM_TOOLS: &[(&dyn DynTool, &str)] = &[
    (&exec::ExecCommand, "shell"),
    (&find_session::FindSession, "close_session"),
    (&delete_workspace::DeleteWorkspace, "write_file"),
];
