//! `sandboxctl mcp install`: adds our server to an MCP client's configuration, and keeps the rest as written.

mod client;
mod entry;
mod json;
mod toml;

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

pub use client::{ConfigScope, McpClient};
pub use entry::{ClientEntry, TOKEN_VARIABLE};

use crate::error::{Context, Error, Result};

/// Makes `entry` the client's server `sandboxd`, and returns the file that says so.
pub fn install(client: McpClient, scope: ConfigScope, entry: &ClientEntry) -> Result<PathBuf> {
    install_in(&Folders::from_environment()?, client, scope, entry)
}

/// Where clients keep their files.
struct Folders {
    home: PathBuf,
    config: PathBuf,
    claude_code: PathBuf,
    codex: PathBuf,
    gemini: PathBuf,
    project: PathBuf,
}

impl Folders {
    fn from_environment() -> Result<Self> {
        let folder = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let home = std::env::home_dir()
            .ok_or_else(|| Error::new("cannot find your home folder").hint("set HOME"))?;
        Ok(Self {
            config: folder("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config")),
            claude_code: folder("CLAUDE_CONFIG_DIR").unwrap_or_else(|| home.clone()),
            codex: folder("CODEX_HOME").unwrap_or_else(|| home.join(".codex")),
            gemini: folder("GEMINI_CLI_HOME").unwrap_or_else(|| home.clone()),
            project: std::env::current_dir().cannot(|| "find the current folder")?,
            home,
        })
    }

    fn file(&self, client: McpClient, scope: ConfigScope) -> Result<PathBuf> {
        Ok(match (client, scope) {
            (McpClient::ClaudeDesktop, ConfigScope::User) => {
                self.config.join("Claude/claude_desktop_config.json")
            }
            (McpClient::ClaudeDesktop, ConfigScope::Project) => return Err(only_for_users("Claude Desktop")),
            (McpClient::ClaudeCode, ConfigScope::User) => self.claude_code.join(".claude.json"),
            (McpClient::ClaudeCode, ConfigScope::Project) => self.project.join(".mcp.json"),
            (McpClient::Cursor, ConfigScope::User) => self.home.join(".cursor/mcp.json"),
            (McpClient::Cursor, ConfigScope::Project) => self.project.join(".cursor/mcp.json"),
            (McpClient::Vscode, ConfigScope::User) => self.config.join("Code/User/mcp.json"),
            (McpClient::Vscode, ConfigScope::Project) => self.project.join(".vscode/mcp.json"),
            (McpClient::Codex, ConfigScope::User) => self.codex.join("config.toml"),
            (McpClient::Codex, ConfigScope::Project) => self.project.join(".codex/config.toml"),
            (McpClient::Gemini, ConfigScope::User) => self.gemini.join(".gemini/settings.json"),
            (McpClient::Gemini, ConfigScope::Project) => self.project.join(".gemini/settings.json"),
            (McpClient::Opencode, ConfigScope::User) => opencode_file(&self.config.join("opencode")),
            (McpClient::Opencode, ConfigScope::Project) => opencode_file(&self.project),
            (McpClient::Windsurf, ConfigScope::User) => self.home.join(".codeium/windsurf/mcp_config.json"),
            (McpClient::Windsurf, ConfigScope::Project) => return Err(only_for_users("Windsurf")),
            (McpClient::Zed, ConfigScope::User) => self.config.join("zed/settings.json"),
            (McpClient::Zed, ConfigScope::Project) => self.project.join(".zed/settings.json"),
        })
    }
}

fn only_for_users(client: &str) -> Error {
    Error::new(format!("{client} has no project settings")).hint("use `--scope user`")
}

fn opencode_file(folder: &Path) -> PathBuf {
    let commented = folder.join("opencode.jsonc");
    if commented.exists() { commented } else { folder.join("opencode.json") }
}

fn install_in(
    folders: &Folders,
    client: McpClient,
    scope: ConfigScope,
    entry: &ClientEntry,
) -> Result<PathBuf> {
    let path = folders.file(client, scope)?;
    let action = || format!("update `{}`", path.display());
    let old = match fs::read_to_string(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
        read => read.cannot(action)?,
    };
    let new = merge(&old, client, entry)
        .cannot(action)
        .map_err(|error| error.hint("the file was left as it is; correct it and try again"))?;
    if new != old {
        // A user's file comes to hold other servers' keys; a project's is meant to be shared.
        let new_mode = if scope == ConfigScope::User { 0o600 } else { 0o666 };
        replace(&path, &new, new_mode, entry.is_secret).cannot(action)?;
    }
    Ok(path)
}

/// The configuration `text` with our entry in it, or what is wrong with it.
fn merge(text: &str, client: McpClient, ours: &ClientEntry) -> Result<String, String> {
    let body = text.trim_start_matches('\u{feff}');
    let byte_order_mark = &text[..text.len() - body.len()];
    let merged =
        if client == McpClient::Codex { toml::merge(body, ours) } else { json::merge(body, client, ours) };
    Ok(format!("{byte_order_mark}{}", merged?))
}

/// Atomically replaces the file that `path` leads to, keeping its mode and owner, or makes it with `new_mode`.
/// A secret closes it to other users.
fn replace(path: &Path, text: &str, new_mode: u32, is_secret: bool) -> io::Result<()> {
    // Unlike `canonicalize`, this follows a link whose target is yet to be made. A loop has failed the read.
    let mut path = path.to_owned();
    while let Ok(target) = fs::read_link(&path) {
        path.pop();
        path.push(target);
    }
    let folder = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
    fs::create_dir_all(folder)?;

    let mut file =
        tempfile::Builder::new().permissions(Permissions::from_mode(new_mode)).tempfile_in(folder)?;
    if let Ok(old) = fs::metadata(&path) {
        // Only root may give a file away, and only under root would the owner lose access to it.
        let _ = fchown(&file, Some(old.uid()), Some(old.gid()));
        file.as_file()
            .set_permissions(Permissions::from_mode(old.mode() & if is_secret { 0o700 } else { 0o7777 }))?;
    }
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(&path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use serde_json::{Value, json};
    use tempfile::{TempDir, tempdir};

    use super::*;

    fn install_under(root: &TempDir, client: McpClient, scope: ConfigScope) -> Result<PathBuf> {
        let [home, config, project] = ["home", "home/.config", "project"].map(|name| root.path().join(name));
        let folders = Folders {
            claude_code: home.clone(),
            codex: home.join(".codex"),
            gemini: home.clone(),
            home,
            config,
            project,
        };
        install_in(&folders, client, scope, &command(client))
    }

    fn command(client: McpClient) -> ClientEntry {
        ClientEntry::command(client, "/bin/sandboxctl", &["mcp".into()], None)
    }

    /// A project whose `.mcp.json` holds `text`.
    fn project_with(text: &str) -> (TempDir, PathBuf) {
        let root = tempdir().unwrap();
        let path = root.path().join("project/.mcp.json");
        fs::create_dir(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        (root, path)
    }

    fn merged(text: &str) -> String {
        merge(text, McpClient::ClaudeCode, &command(McpClient::ClaudeCode)).unwrap()
    }

    fn parse(text: &str) -> Value {
        serde_json::from_str(text).unwrap()
    }

    fn entry() -> Value {
        json!({"type": "stdio", "command": "/bin/sandboxctl", "args": ["mcp"]})
    }

    #[test]
    fn each_client_gets_its_own_file_and_key() {
        let root = tempdir().unwrap();
        for (client, scope, file, key) in [
            (
                McpClient::ClaudeDesktop,
                ConfigScope::User,
                "home/.config/Claude/claude_desktop_config.json",
                "mcpServers",
            ),
            (McpClient::ClaudeCode, ConfigScope::User, "home/.claude.json", "mcpServers"),
            (McpClient::ClaudeCode, ConfigScope::Project, "project/.mcp.json", "mcpServers"),
            (McpClient::Cursor, ConfigScope::User, "home/.cursor/mcp.json", "mcpServers"),
            (McpClient::Cursor, ConfigScope::Project, "project/.cursor/mcp.json", "mcpServers"),
            (McpClient::Vscode, ConfigScope::User, "home/.config/Code/User/mcp.json", "servers"),
            (McpClient::Vscode, ConfigScope::Project, "project/.vscode/mcp.json", "servers"),
        ] {
            let path = install_under(&root, client, scope).unwrap();
            assert_eq!(path, root.path().join(file));
            assert_eq!(
                parse(&fs::read_to_string(path).unwrap())[key]["sandboxd"]["command"],
                "/bin/sandboxctl"
            );
        }
        let error = install_under(&root, McpClient::ClaudeDesktop, ConfigScope::Project).unwrap_err();
        assert_eq!(error.hint.unwrap(), "use `--scope user`");
    }

    #[test]
    fn codex_keeps_its_comments_line_endings_and_longer_timeout() {
        let with = |entry: &str| {
            let text = format!(
                "\u{feff}# mine\nmodel = 'o'  # why\n\n[mcp_servers.sandboxd]\n# above\n{entry}\n\n[tui]\nx = 0x10\n"
            );
            text.replace('\n', "\r\n")
        };
        let rest = "args = [ 'mcp' ]\nenv_vars = []\ntool_timeout_sec = 900.0";
        let old = with(&format!("command = 'old' # beside\nurl = 'http://localhost/mcp'\n{rest}"));
        let new = with(&format!("command = \"/bin/sandboxctl\" # beside\n{rest}"));
        assert_eq!(merge(&old, McpClient::Codex, &command(McpClient::Codex)).unwrap(), new);
    }

    #[test]
    fn codex_takes_each_way_to_write_a_table() {
        for text in [
            "mcp_servers = { git = { command = 'git' } }",
            "mcp_servers.git.command = 'git'\n[tui]",
            "[mcp_servers]\ngit = { command = 'git' }\nsandboxd = { tool_timeout_sec = 5 }",
            "[mcp_servers.git]\ncommand = 'git'",
        ] {
            let new = merge(text, McpClient::Codex, &command(McpClient::Codex)).unwrap();
            let servers = json!(::toml::from_str::<::toml::Table>(&new).unwrap())["mcp_servers"].take();
            assert_eq!(servers["git"], json!({ "command": "git" }), "{new}");
            assert_eq!(servers["sandboxd"]["command"], "/bin/sandboxctl", "{new}");
            assert_eq!(servers["sandboxd"]["tool_timeout_sec"], 660, "{new}");
        }
        let wrong = merge("mcp_servers = 1", McpClient::Codex, &command(McpClient::Codex));
        assert_eq!(wrong.unwrap_err(), "`mcp_servers` is not a table");
    }

    #[test]
    fn an_entry_in_the_form_of_opencode_2_stays_in_that_form() {
        let text = r#"{"mcp": {"servers": {"sandboxd": {"type": "remote", "url": "u", "oauth": false}}}}"#;
        let ours = json!({ "type": "local", "command": ["/bin/sandboxctl", "mcp"], "timeout": { "execution": 660_000 } });
        let new = merge(text, McpClient::Opencode, &command(McpClient::Opencode)).unwrap();
        assert_eq!(parse(&new), json!({ "mcp": { "servers": { "sandboxd": ours } } }));
    }

    #[test]
    fn an_empty_file_is_filled() {
        for text in ["", " \n", "{}"] {
            assert_eq!(parse(&merged(text)), json!({"mcpServers": {"sandboxd": entry()}}));
        }
    }

    #[test]
    fn everything_else_stays_as_written() {
        let before = "\u{feff}{\r\n\t// mine\r\n\t\"z\": 123456789012345678901234567890.10,\r\n\
                      \t\"mcpServers\": {\r\n\t\t\"git\": { \"command\": \"\\u0067it\" }, /* keep */\r\n";
        let added = "\t\t\"sandboxd\": {\r\n\t\t\t\"type\": \"stdio\",\r\n\
                     \t\t\t\"command\": \"/bin/sandboxctl\",\r\n\t\t\t\"args\": [\"mcp\"],\r\n\t\t},\r\n";
        let after = "\t},\r\n\t\"a\": 1e400,\r\n}\r\n";
        assert_eq!(merged(&format!("{before}{after}")), format!("{before}{added}{after}"));
    }

    #[test]
    fn an_old_entry_keeps_its_extra_keys_and_comments() {
        let with = |command| {
            format!(
                r#"{{"mcpServers": {{"sandboxd": {{
                    "env": {{"A": "1"}}, "command": "{command}", "args": [/* why */ "mcp"], "type": "stdio"
                }}}}}}"#
            )
        };
        assert_eq!(merged(&with("old")), with("/bin/sandboxctl"));
    }

    #[test]
    fn an_http_entry_becomes_a_command() {
        let text = r#"{"mcpServers": {"sandboxd": {"type": "http", "url": "http://localhost/mcp"}}}"#;
        assert_eq!(parse(&merged(text))["mcpServers"]["sandboxd"], entry());
    }

    #[test]
    fn the_last_of_two_equal_keys_gets_the_entry() {
        assert_eq!(
            parse(&merged(r#"{"mcpServers": {}, "mcpServers": {}}"#))["mcpServers"]["sandboxd"],
            entry()
        );
    }

    #[test]
    fn quotes_and_backslashes_are_escaped() {
        let odd = "/a \"b\"\\c\n";
        let text =
            merge("", McpClient::Cursor, &ClientEntry::command(McpClient::Cursor, odd, &[odd.into()], None))
                .unwrap();
        assert_eq!(
            parse(&text)["mcpServers"]["sandboxd"],
            json!({"type": "stdio", "command": odd, "args": [odd]})
        );
    }

    #[test]
    fn a_second_run_does_not_touch_the_file() {
        let (root, path) = project_with("{}");
        let inodes = [(); 2].map(|()| {
            install_under(&root, McpClient::ClaudeCode, ConfigScope::Project).unwrap();
            fs::metadata(&path).unwrap().ino()
        });
        assert_eq!(inodes[0], inodes[1]);
    }

    #[test]
    fn a_link_stays_a_link_and_its_target_keeps_its_mode() {
        let (root, link) = project_with("{}");
        let target = root.path().join("dotfile.json");
        fs::rename(&link, &target).unwrap();
        fs::set_permissions(&target, Permissions::from_mode(0o640)).unwrap();
        symlink("../dotfile.json", &link).unwrap();
        install_under(&root, McpClient::ClaudeCode, ConfigScope::Project).unwrap();
        assert!(link.is_symlink());
        assert_eq!(fs::read_to_string(&target).unwrap(), merged("{}"));
        assert_eq!(fs::metadata(&target).unwrap().mode() & 0o777, 0o640);
    }

    #[test]
    fn a_file_that_we_cannot_follow_is_named_and_left_alone() {
        for (text, problem) in [
            ("{\n  \"a\": 1\n  \"b\": 2\n}", "line 2"),
            ("{\n\n  \"a\": ]", "line 3"),
            ("[]", "not a JSON object"),
            (r#"{"mcpServers": []}"#, "`mcpServers` is not an object"),
        ] {
            let (root, path) = project_with(text);
            let Error { message, .. } =
                install_under(&root, McpClient::ClaudeCode, ConfigScope::Project).unwrap_err();
            assert!(message.contains(path.to_str().unwrap()) && message.contains(problem), "{message}");
            assert_eq!(fs::read_to_string(path).unwrap(), text);
        }
    }
}
