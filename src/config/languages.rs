//! A language that only compiles and runs, as the config and our own list define it.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::policy::{AbsolutePath, is_plain_name};

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LanguageDefinition {
    /// The name that the code gets in `/code`.
    pub file: SourceName,
    /// A bash script. It starts in `/code`, and must leave what `run` needs there, as regular files.
    pub compile: Option<CommandLine>,
    /// One command, in bash's syntax. It starts in `/workspace`, and the call's `args` are added.
    pub run: CommandLine,
    /// The programs that must be installed. By default, the first word of `compile`, or else of `run`.
    #[serde(default)]
    pub needs: Vec<String>,
    /// Other names for the language.
    #[serde(default)]
    pub aliases: Vec<String>,
    /// The package that `doctor` names if a program is missing.
    pub package: Option<String>,
    /// A toolchain outside `/usr`. The language's runs and all sessions see it read-only, but runs on an image do
    /// not. It and its `bin` go in front of `PATH` for the two commands.
    pub folder: Option<AbsolutePath>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct SourceName(pub String);

impl TryFrom<String> for SourceName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        if !is_plain_name(&name) {
            return Err(format!("{name:?} must be a file's name without a folder, such as \"main.zig\""));
        }
        Ok(Self(name))
    }
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct CommandLine(pub String);

impl TryFrom<String> for CommandLine {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, &'static str> {
        if text.trim().is_empty() || text.contains('\0') {
            return Err("a command cannot be empty, or hold a NUL character");
        }
        Ok(Self(text.trim().replace("\r\n", "\n")))
    }
}

impl LanguageDefinition {
    /// At least one. The first is the toolchain's main program.
    pub fn programs(&self) -> Vec<&str> {
        if !self.needs.is_empty() {
            return self.needs.iter().map(String::as_str).collect();
        }
        self.compile.as_ref().unwrap_or(&self.run).0.split_whitespace().take(1).collect()
    }
}
