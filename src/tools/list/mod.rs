//! The list of tools, each defined in a file beside this one.

mod close_session;
mod edit_file;
mod execute_code;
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
