//! The clients that can be set up.

use clap::ValueEnum;

/// What their configurations call us.
pub const SERVER_NAME: &str = "sandboxd";

/// A program that can start MCP servers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum McpClient {
    /// Claude Desktop
    ClaudeDesktop,
    /// Claude Code
    ClaudeCode,
    /// Cursor
    Cursor,
    /// Visual Studio Code
    Vscode,
    /// OpenAI's Codex
    Codex,
    /// Gemini CLI
    #[value(alias = "gemini-cli")]
    Gemini,
    /// opencode
    Opencode,
    /// Windsurf
    Windsurf,
    /// Zed
    Zed,
}

/// Which of a client's configuration files to change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum ConfigScope {
    /// For all of this user's projects
    User,
    /// For the project in the current folder
    Project,
}
