//! Runs under a policy given as text, and the denials that come back.

use toml::Table;

use super::{Client, Home, Value, unique};

/// So that only a test of the timeout meets it.
const PATIENT: &str = "limits = { timeout = '170s', max_timeout = '170s' }";

impl Home {
    /// Writes a policy, whose other limits are those of `strict`, and returns its path.
    pub fn policy_file(&self, text: &str) -> String {
        self.write(&format!("policy-{}/test.toml", unique()), merge(PATIENT, text))
    }

    /// The result of `sandboxctl exec --json`.
    #[track_caller]
    pub fn exec_under(&self, policy: &str, command: &[&str]) -> Value {
        self.ctl(&[&["exec", "--json", "--policy", &self.policy_file(policy), "--"], command].concat()).json()
    }

    #[track_caller]
    pub fn bash_under(&self, policy: &str, script: &str) -> Value {
        self.exec_under(policy, &["bash", "-c", script])
    }

    #[track_caller]
    pub fn python_under(&self, policy: &str, code: &str) -> Value {
        self.exec_under(policy, &["python3", "-c", code])
    }

    #[track_caller]
    pub fn mcp_under(&self, policy: &str) -> Client {
        self.mcp(&["--policy", &self.policy_file(policy)])
    }
}

/// The hint of a result's only denial, which must be of this kind and target.
#[track_caller]
pub fn only_denial(result: &Value, kind: &str, target: &str) -> String {
    assert_eq!(denied(result), [format!("{kind} {target}")], "{result:#}");
    result["denials"][0]["hint"].as_str().unwrap().into()
}

/// `KIND TARGET` for each denial.
pub fn denied(result: &Value) -> Vec<String> {
    let denials = result["denials"].as_array().into_iter().flatten();
    denials
        .map(|one| format!("{} {}", one["kind"].as_str().unwrap(), one["target"].as_str().unwrap()))
        .collect()
}

/// The policy line with which a hint ends. Where the hint names a table or a key, that is put before it.
#[track_caller]
pub fn line_in(hint: &str) -> String {
    let (start, end) = hint.rsplit_once("`: ").unwrap_or_else(|| panic!("no policy line in: {hint}"));
    let named = |lead: &str| start.rsplit_once(lead)?.1.split([']', '`']).next();
    if let Some(table) = named("add under `[").or(named("add inside the braces of `")) {
        format!("{table}.{end}")
    } else if let Some(key) = named("add to the list `") {
        format!("{key} = [{end}]")
    } else if let Some(key) = named(" give `") {
        format!("{key} = {end}")
    } else {
        end.into()
    }
}

/// The path that a hint says to move from `read` to `write`.
pub fn moved_in(hint: &str) -> Option<&str> {
    hint.split_once("` from `read` to `write` under `[filesystem]`")?.0.rsplit('`').next()
}

/// `policy`, changed as `hint` says.
#[track_caller]
pub fn lifted(policy: &str, hint: &str) -> String {
    let Some(path) = moved_in(hint) else { return merge(policy, &line_in(hint)) };
    let mut table: Table = merge(policy, &format!("filesystem.write = ['{path}']")).parse().unwrap();
    table["filesystem"]["read"].as_array_mut().unwrap().retain(|listed| listed.as_str() != Some(path));
    table.to_string()
}

/// Lists are joined, and other values replaced.
pub fn merge(base: &str, more: &str) -> String {
    fn add(base: &mut Table, more: Table) {
        for (key, new) in more {
            match (base.get_mut(&key), new) {
                (Some(toml::Value::Table(old)), toml::Value::Table(new)) => add(old, new),
                (Some(toml::Value::Array(old)), toml::Value::Array(new)) => old.extend(new),
                (_, new) => drop(base.insert(key, new)),
            }
        }
    }
    let mut table = base.parse().unwrap();
    add(&mut table, more.parse().unwrap());
    table.to_string()
}
