//! Real projects under `dev`, and real coding agents under their own policies.

use std::os::unix::fs::symlink;

use super::DEV;
use crate::network::World;
use crate::support::*;

/// Puts `folders` first on `PATH`.
fn searching(home: Home, folders: &[String]) -> Home {
    home.env("PATH", format!("{}:{}", folders.join(":"), std::env::var("PATH").unwrap()))
}

/// All that `command` prints in a project of these files. It must succeed, and leave the project as it was.
#[track_caller]
fn build(home: &Home, files: &[(&str, &str)], command: &[&str]) -> String {
    for (name, text) in files {
        home.write(&format!("project/{name}"), text);
    }
    let before = home.list("project");
    let ran = home.ctl(&[&["exec"], &DEV[..], &["--review", "--"], command].concat()).exits(0);
    assert_eq!(home.list("project"), before);
    ran.stdout + &ran.stderr
}

#[test]
fn python_with_uv_and_pytest() {
    let home = searching(Home::new(), &[places::installed("python3.14/bin")]);
    home.command("cp").args(["-r", &places::installed("wheels"), "."]).run().ok();
    let project = "project = { name = 'sums', version = '1', requires-python = '>=3.14' }
        dependency-groups.dev = ['pytest']
        tool.uv = { no-index = true, find-links = ['wheels'], environments = [\"sys_platform == 'linux'\"] }";
    let files = [("pyproject.toml", project), ("test_sums.py", "def test_sum(): assert sum([1, 2]) == 3")];
    assert_has(&build(&home, &files, &["uv", "run", "pytest"]), "1 passed");
}

#[test]
fn node_with_npm() {
    let package = r#"{ "scripts": { "pretest": "npm install --no-audit", "test": "node --test --test-reporter=tap" },
        "dependencies": { "add": "file:add" } }"#;
    let files = [
        ("package.json", package),
        ("add/package.json", r#"{ "name": "add", "version": "1.0.0" }"#),
        ("add/index.js", "module.exports = (a, b) => a + b"),
        (
            "add.test.js",
            "require('node:test')('adds', () => require('assert').equal(require('add')(1, 2), 3))",
        ),
    ];
    assert_has(&build(&Home::new(), &files, &["npm", "test"]), "# pass 1");
}

#[test]
fn rust_with_rustup_in_the_home_folder() {
    let home = Home::new();
    let programs = home.folder(".cargo/bin");
    std::fs::copy(places::installed("rust/rustup"), format!("{programs}/rustup")).unwrap();
    for name in ["cargo", "rustc", "rustdoc"] {
        symlink("rustup", format!("{programs}/{name}")).unwrap();
    }
    symlink(places::installed("rust"), format!("{}/own", home.folder(".rustup/toolchains"))).unwrap();
    home.write(".rustup/settings.toml", "version = '12'\ndefault_toolchain = 'own'\n[overrides]");
    let files = [
        ("Cargo.toml", "package = { name = 'sums', edition = '2021' }"),
        ("src/lib.rs", "#[test] fn adds() { assert_eq!(1 + 2, 3) }"),
    ];
    assert_has(&build(&searching(home, &[programs]), &files, &["cargo", "test"]), "test adds ... ok");
}

#[test]
fn c_with_cmake() {
    let lists = "cmake_minimum_required(VERSION 3.16)\nproject(sums C)\nenable_testing()
        add_executable(sums sums.c)\nadd_test(NAME sums COMMAND sums)";
    let files = [("CMakeLists.txt", lists), ("sums.c", "int main(void) { return 1 + 2 != 3; }")];
    let script = "cmake -B build && cmake --build build && cd build && ctest";
    assert_has(&build(&Home::new(), &files, &["sh", "-c", script]), "0 tests failed out of 1");
}

#[test]
fn java_with_its_jdk() {
    let class = "class SumsTest { public static void main(String[] a) { assert 1 + 2 == 3; System.out.print(\"passed\"); } }";
    let script = "javac -d out SumsTest.java && jar cf sums.jar -C out . && java -ea -cp sums.jar SumsTest";
    assert_has(&build(&Home::new(), &[("SumsTest.java", class)], &["sh", "-c", script]), "passed");
}

/// Runs an agent, whose API is a mock, through one tool call. `policy` only gains the mock's address.
#[track_caller]
fn run_agent(policy: &str, variable: &str, host: &str, command: &str) {
    const KEY: &str = "made-up-5f1c9e07b2d64a38";
    let home = searching(Home::new(), &[places::installed("agents/node_modules/.bin")]).env(variable, KEY);
    home.write("servers/api.py", include_str!("api.py"));
    home.write("project/notes.txt", "first\n");
    let network =
        format!("network = {{ allow_private = ['127.0.0.1'], hosts = {{ '{host}' = '127.0.0.1' }} }}");
    home.policy("mocked", &format!("extends = '{policy}'\nlimits.timeout = '170s'\n{network}"));
    let world = World::within(home, &[]);
    let run = |command: &[&str]| {
        world.sandboxctl(&["exec", "--policy", "mocked", "--here", "--review", "--"]).args(command).run().ok()
    };
    assert_has(&run(&Vec::from_iter(command.split(' '))), "the edit is made");

    assert_eq!(world.home.read("project/notes.txt"), "first\n");
    world.sandboxctl(&["changes", "apply"]).run().ok();
    let notes = world.home.read("project/notes.txt");
    assert!(notes.starts_with("first\nedited\n") && !notes.contains(KEY), "{notes}");
    assert_has(&world.seen("key"), KEY);
    let search = format!("cat ~/mark; ! grep -rsl {KEY} ~ /proc/[0-9]*/environ");
    assert_eq!(run(&["sh", "-c", &search]), "kept\n");
    assert_eq!(world.home.list("project"), ["notes.txt"]);
}

#[test]
fn claude_code() {
    let command = "claude --dangerously-skip-permissions -p edit";
    run_agent("claude-code", "ANTHROPIC_API_KEY", "api.anthropic.com", command);
}

#[test]
fn codex() {
    let command = "codex exec --sandbox danger-full-access --skip-git-repo-check edit";
    run_agent("codex", "OPENAI_API_KEY", "api.openai.com", command);
}

#[test]
fn gemini() {
    let command = "gemini --yolo --skip-trust --model gemini-2.5-flash -p edit";
    run_agent("gemini", "GEMINI_API_KEY", "generativelanguage.googleapis.com", command);
}
