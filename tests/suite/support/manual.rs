//! The shell blocks of the manual.
//!
//! Comments on the lines just above each `sh` or `console` block say how its commands are tested:
//!
//! ```text
//! <!-- run by tests/suite/docs.rs -->                     as written; another test can take them with `left_to`
//! <!-- covered by tests/packages/guest/install.py -->     that test does the same in its own way
//! <!-- needs a Kubernetes cluster -->                     no test can
//! <!-- `make install`: covered by tests/suite/install.rs -->    only for the commands that start so
//! ```
//!
//! Of the marks that fit a command, the lowest applies. A block in any language under `<!-- saved as PATH -->` is a
//! file that the reader is told to save.

use std::process::Command;

use super::{Home, places};

pub const RUN_BY_DOCS: &str = "run by tests/suite/docs.rs";

pub struct Block {
    /// Where it starts, counting from 1.
    pub line: usize,
    pub marks: Vec<Mark>,
    pub commands: Vec<ShownCommand>,
}

pub struct ShownCommand {
    /// With its continuation lines.
    pub text: String,
    /// What a `console` block shows it printing. Other blocks do not say.
    pub output: Option<String>,
}

pub struct Mark {
    pub prefix: String,
    pub reason: String,
}

pub fn blocks(page: &str) -> Vec<Block> {
    let text = std::fs::read_to_string(places::source(page)).unwrap();
    let lines = Vec::from_iter(text.lines().map(str::trim_end));
    let mut blocks = Vec::new();
    for (at, fence) in lines.iter().enumerate() {
        let Some(kind) = fence.trim().strip_prefix("```") else { continue };
        let marks: Vec<Mark> = lines[..at].iter().rev().map_while(|line| mark(line)).collect();
        let body = Vec::from_iter(lines[at + 1..].iter().copied().take_while(|line| line.trim() != "```"));
        if let Some(path) = marks.first().and_then(|mark| mark.reason.strip_prefix("saved as ")) {
            let text = format!("mkdir -p $(dirname {path}) && cat >{path} <<'END'\n{}\nEND", body.join("\n"));
            let marks = vec![Mark { prefix: String::new(), reason: RUN_BY_DOCS.into() }];
            blocks.push(Block { line: at + 1, marks, commands: vec![ShownCommand { text, output: None }] });
        } else if ["sh", "bash", "shell", "console"].contains(&kind) {
            blocks.push(Block { line: at + 1, marks, commands: commands(&body, kind == "console") });
        }
    }
    blocks
}

fn commands(body: &[&str], shows_output: bool) -> Vec<ShownCommand> {
    let mut commands: Vec<ShownCommand> = Vec::new();
    for line in body {
        match (commands.last_mut(), line.strip_prefix("$ ")) {
            (Some(open), _) if open.text.ends_with('\\') => open.text += &format!("\n{line}"),
            (Some(ShownCommand { output: Some(output), .. }), None) => *output += &format!("{line}\n"),
            (_, command) => {
                let text = command.unwrap_or(line).into();
                commands.push(ShownCommand { text, output: shows_output.then(String::new) });
            }
        }
    }
    commands
}

fn mark(line: &str) -> Option<Mark> {
    let text = line.trim().strip_prefix("<!-- ")?.strip_suffix(" -->")?;
    let (prefix, reason) =
        text.strip_prefix('`').and_then(|rest| rest.split_once("`: ")).unwrap_or(("", text));
    Some(Mark { prefix: prefix.into(), reason: reason.into() })
}

impl Block {
    /// Its commands whose mark has this reason, or that have no mark.
    pub fn marked(&self, reason: Option<&str>) -> Vec<&ShownCommand> {
        let mark = |command: &str| self.marks.iter().find(|mark| command.starts_with(&mark.prefix));
        self.commands
            .iter()
            .filter(|command| mark(&command.text).map(|mark| &*mark.reason) == reason)
            .collect()
    }

    pub fn script(&self, reason: Option<&str>) -> String {
        self.marked(reason).iter().map(|command| format!("{}\n", command.text)).collect()
    }
}

/// The commands that `page` says are run by `test`, which is a `file!()`.
pub fn left_to(test: &str, page: &str) -> String {
    let reason = format!("run by {test}");
    let script = String::from_iter(blocks(page).iter().map(|block| block.script(Some(&reason))));
    assert!(!script.is_empty(), "nothing in {page} is {reason}");
    script
}

/// A shell that has our programs on its `PATH`, and stops at the first failure.
pub fn shell(home: &Home, script: &str) -> Command {
    let mut command = home.command("bash");
    command.args(["-euo", "pipefail", "-c", &format!("PATH=$0:$PATH\n{script}")]).arg(places::program(""));
    command
}
