//! What `--here` hides and keeps read-only, and consent to a project's policy.

use std::os::unix::fs::symlink;

use crate::support::*;

const WRITE: [&str; 2] = ["--here", "--write"];

#[test]
fn env_files_and_keys_are_hidden_until_shown() {
    let home = Home::new();
    let key = "-----BEGIN PRIVATE KEY-----\ncanary";
    let hidden =
        [".env", "api/.env.local", "prod.env", "id_rsa", "tls/server.key", "tls/key.pem", "deploy_key"];
    for name in hidden {
        home.write(&format!("project/{name}"), key);
    }
    let shown = [".env.example", "sub/.env/pyvenv.cfg", "tls/cert.pem"];
    for name in shown {
        home.write(&format!("project/{name}"), "-----BEGIN CERTIFICATE-----\ncanary");
    }
    for options in [&WRITE[..1], &WRITE] {
        let readable = home.bash(options, "grep -rsl canary | sort").ok();
        assert_eq!(Vec::from_iter(readable.lines()), shown);
        home.bash(options, "cat .env").fails(1, ".env: Permission denied").fails(1, "add `--show .env`");
        assert_eq!(home.bash(&[options, &["--show", ".env"]].concat(), "cat .env; ! cat id_rsa").ok(), key);
    }
    home.bash(&WRITE, "mv .env open || mv api moved || echo >.env").exits(1);
    assert_eq!(home.read("project/.env"), key);
    home.bash(&["--here", "--show", "absent"], "true").fails(125, "cannot show absent: No such file");
}

#[test]
fn hide_and_show_take_any_path() {
    let home = Home::new();
    for name in ["project/a.db", "project/sub/b.db", "project/logs/c", "project/d", "outside/e"] {
        home.write(name, "canary");
    }
    let options = ["--here", "--hide", "*.db", "--hide", "logs", "--show", "../outside"];
    assert_eq!(home.bash(&options, "grep -rsl canary .. | sort").ok(), "../outside/e\n../project/d\n");
    home.bash(&options, "cat sub/b.db").fails(1, "b.db` is hidden");
    home.bash(&options, "touch ../outside/e").fails(1, "Read-only file system");
}

#[test]
fn what_the_host_runs_unasked_stays_read_only() {
    let home = Home::new();
    home.write("project/.git/config", "[core]\n\thooksPath = tools/hooks\n");
    let guarded = [
        ".envrc",
        "sub/.envrc",
        ".vscode/tasks.json",
        ".husky/pre-commit",
        ".mcp.json",
        ".claude/settings.json",
        "tools/hooks/pre-push",
        "linked",
    ];
    for name in guarded.iter().chain(&["tools/other", "node_modules/a/.vscode/x"]) {
        home.write(&format!("project/{name}"), "old");
    }
    symlink("../linked", home.path("project/tools/.envrc")).unwrap();
    let script = format!(
        "for f in {} tools/other; do echo new >$f; rm -f $f; done; rm -r node_modules",
        guarded.join(" ")
    );
    let ran = home.bash(&WRITE, &script).exits(0);
    assert!(!ran.stderr.contains("created"), "{ran:?}");
    assert_eq!(guarded.map(|name| home.read(&format!("project/{name}"))), ["old"; 8]);
    assert_eq!(home.list("project/tools"), [".envrc", "hooks"]);

    let flag = format!("{}:rw", home.path("project/.vscode"));
    home.bash(&WRITE, "echo >.vscode/new").fails(1, &format!("add `--mount {flag}`"));
    home.bash(&["--here", "--write", "--mount", &flag], "echo >.vscode/new").ok();
}

#[test]
fn what_a_run_creates_that_the_host_would_run_is_named() {
    let home = Home::new();
    home.write("project/.mcp.json", "");
    symlink("absent", home.path("project/.cursor")).unwrap();
    let script =
        "mkdir -p a/.git .vscode; touch plain a/.envrc .vscode/tasks.json; ln -sf plain .cursor; exit 3";
    assert_eq!(home.bash(&WRITE[..1], script).exits(3).stderr, "");
    home.bash(&WRITE, script).fails(3, "so check it: `.cursor`, `.vscode`, `a/.envrc`, `a/.git`\n");
    assert_eq!(home.bash(&WRITE, "touch other").exits(0).stderr, "");
    let code = "def handler(_): open('.envrc', 'w').close()";
    let result = home.ctl(&["run", "--json", "--here", "--write", "python", "-c", code]).json();
    assert_has(&result["notice"], "so check it: `.envrc`");
}

#[test]
fn what_a_session_or_a_file_tool_creates_that_the_host_would_run_is_named_once() {
    let home = Home::new();
    home.write("project/.mcp.json", "");
    let mut client = home.mcp(&WRITE);
    let mut notice = |tool: &str, arguments: Value| succeeded(client.call(tool, arguments))["notice"].clone();
    let shell = |command: &str| json!({ "command": command, "session": "s" });
    let named =
        |name: &str| format!("the run created what tools on the host may run unasked, so check it: `{name}`");
    assert_eq!(notice("shell", shell("touch plain .envrc")), named(".envrc"));
    let job = "(until [ -e go ]; do sleep 0.01; done; mkdir .vscode) &";
    assert_eq!(notice("shell", shell(job)), Value::Null);
    home.write("project/go", "");
    eventually("the job has ended", || home.list("project").contains(&".vscode".into()));
    assert_eq!(notice("run_python", json!({ "code": "1", "session": "s" })), named(".vscode"));
    assert_eq!(
        notice("write_file", json!({ "path": "a/.envrc", "content": "", "session": "s" })),
        named("a/.envrc")
    );
    assert_eq!(notice("write_file", json!({ "path": "b/.envrc", "content": "" })), named("b/.envrc"));
}

#[test]
fn a_projects_policy_needs_consent_for_each_content_that_reaches_outside() {
    let home = Home::new();
    let secret = home.write("outside/file", "canary");
    let read = || home.bash(&["--here", "--policy", "p.toml"], &format!("cat {secret}"));
    home.write("project/data/file", "");
    home.write("project/p.toml", "extends = 'dev'\nfilesystem.write = ['./data']");
    read().fails(1, "No such file or directory");

    let text = "filesystem.read = ['./link']\nnetwork.allow = ['a.test']";
    home.write("project/p.toml", text);
    symlink("../outside", home.path("project/link")).unwrap();
    let summary = format!("  read {}\n  connect to a.test\n", home.path("outside"));
    read().fails(125, &summary).fails(125, "run `sandboxctl policy trust ");
    assert_has(&home.ctl(&["policy", "trust", "p.toml"]).ok(), &summary);
    assert_eq!(read().ok(), "canary");

    home.write("project/p.toml", format!("{text}\n# changed"));
    read().fails(125, "needs your consent");
    let command = ["exec", "--here", "--policy", "p.toml", "--", "cat", &secret];
    assert_has(&super::terminals::at_terminal(&home, &command, &[("[y/N]", "n\n")]), "was not allowed");
    assert_has(&super::terminals::at_terminal(&home, &command, &[("[y/N]", "y\n")]), "canary");
    assert_eq!(read().ok(), "canary");

    std::fs::remove_file(home.path("project/link")).unwrap();
    symlink(home.folder("elsewhere"), home.path("project/link")).unwrap();
    read().fails(125, "needs your consent");
    home.write("project/p.toml", "filesystem.write = ['./.git/hooks']");
    read().fails(125, &format!("write {}", home.path("project/.git/hooks")));
}
