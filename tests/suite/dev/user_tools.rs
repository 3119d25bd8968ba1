//! What `dev` shows of a home folder. Each toolchain and credential here is made up by the test.

use std::os::unix::fs::symlink;

use super::DEV;
use crate::network::World;
use crate::support::*;

fn tool(home: &Home, path: &str, script: &str) -> String {
    home.script(path, &format!("#!/bin/sh\n{script}"))
}

fn with_search(home: Home, folders: &[&str]) -> Home {
    let folders: Vec<String> = folders.iter().map(|folder| home.path(folder)).collect();
    home.env("PATH", format!("{}:/usr/bin:/bin", folders.join(":")))
}

#[test]
fn toolchains_are_found_where_they_are_and_their_credentials_are_not_shown() {
    let home = Home::new();
    let needs = |file: &str| format!("cat {}", home.write(file, format!("{file}\n")));
    let needed = [
        (".cargo/bin/a", ".rustup/toolchains/stable/lib/x"),
        (".nvm/versions/node/v1/bin/b", ".nvm/versions/node/v1/lib/x"),
        (".pyenv/shims/c", ".pyenv/versions/3/x"),
        (".local/share/mise/shims/d", ".local/share/mise/installs/d/1/x"),
        ("conda/bin/e", "conda/conda-meta/x"),
        ("sdk/go/bin/f", "sdk/go/pkg/tool/x"),
        ("jdk/bin/g", "jdk/lib/jvm.cfg"),
        ("venv/bin/h", "pythons/3/lib/python3/os.py"),
        ("apps/i-1/bin/i", "apps/i-1/share/x"),
        (".local/bin/j", ".local/share/uv/python/3/x"),
    ];
    for (program, file) in needed {
        tool(&home, program, &needs(file));
    }
    home.write("venv/pyvenv.cfg", format!("home = {}\n", home.folder("pythons/3/bin")));
    symlink("i-1", home.path("apps/current")).unwrap();
    symlink(home.path("apps/current/bin/i"), home.path(".local/bin/i")).unwrap();
    for credential in [
        ".cargo/credentials.toml",
        ".npmrc",
        ".ssh/id_ed25519",
        ".nvm/versions/node/v1/etc/npmrc",
        ".local/bin/.env",
        ".local/share/uv/credentials/credentials.toml",
        "apps/i-1/notes",
        "conda/.condarc",
        "conda/envs/other/.condarc",
        "venv/pip.conf",
    ] {
        home.write(credential, "canary");
    }
    home.folder("conda/envs/other/bin");
    home.write(".config/mise/config.toml", "tools.d = '1'\nenv.TOKEN = 'canary'");
    symlink(home.path(".ssh/id_ed25519"), home.path(".local/bin/linked")).unwrap();
    let mut folders = Vec::from_iter(needed.map(|(program, _)| program.rsplit_once('/').unwrap().0));
    folders.retain(|folder| !folder.starts_with("apps"));
    // A whole home on PATH is passed over.
    folders.push("");
    let home = with_search(home, &folders);

    let printed = home.bash(&DEV, "a; b; c; d; e; f; g; h; i; j").ok();
    assert_eq!(Vec::from_iter(printed.lines()), needed.map(|(_, file)| file));
    let search = format!("grep -Rsl canary {} /sandbox/mise; cat $MISE_GLOBAL_CONFIG_FILE", home.path(""));
    assert_eq!(home.bash(&DEV, &search).ok(), "[tools]\nd = \"1\"\n");
    let credential = home.path("conda/.condarc");
    assert_eq!(
        home.bash(&[&DEV[..], &["--show", &credential]].concat(), &format!("cat {credential}")).ok(),
        "canary"
    );
    home.bash(&DEV, "touch $RUSTUP_HOME/new").fails(1, "Read-only file system");
    home.bash(&["--here"], "a").fails(127, "a: command not found");
}

#[test]
fn the_order_of_path_is_kept() {
    let home = Home::new();
    tool(&home, "one/bin/ls", "echo one");
    tool(&home, "two/bin/ls", "echo two");
    let home = with_search(home, &["absent", "two/bin", "one/bin"]);
    assert_eq!(home.ctl(&["exec", "--policy", "dev", "--here", "--", "ls"]).ok(), "two\n");
    let home = with_search(home, &["one/bin", "two/bin"]);
    assert_eq!(home.bash(&DEV, "ls").ok(), "one\n");
}

#[test]
fn a_project_can_lead_to_an_interpreter_and_to_nothing_else() {
    let home = Home::new();
    let secret = home.write("private/bin/secret", "canary");
    let library = home.write("python/lib/python3/os.py", "library");
    home.write("project/.venv/pyvenv.cfg", format!("home = {}", home.folder("python/bin")));
    home.write("project/venv/pyvenv.cfg", format!("home = {}", home.path("private/bin")));
    symlink(home.path("private/bin"), home.path("project/bin")).unwrap();
    let home = with_search(home, &["project/bin"]);
    let ran =
        home.bash(&DEV, &format!("cat {library} {secret}")).fails(1, "secret: No such file or directory");
    assert_eq!(ran.stdout, "library");
}

#[test]
fn its_limits_suit_a_build() {
    let shown = Home::new().ctl(&["policy", "show", "dev"]).ok();
    for limit in ["memory = \"8GiB\"", "processes = 4096", "\ntimeout = \"3600s\""] {
        assert_has(&shown, limit);
    }
}

#[test]
fn each_project_has_a_lasting_home_of_its_own() {
    let home = Home::new();
    let script = "mkdir -p ~/.cache; echo -n + >>~/.cache/count; cat ~/.cache/count";
    assert_eq!([(); 2].map(|()| home.bash(&DEV, script).ok()), ["+", "++"]);
    let mut elsewhere = home.sandboxctl(&["exec"]);
    elsewhere.args(DEV).args(["--", "bash", "-c", script]).current_dir(home.folder("other/project"));
    assert_eq!(elsewhere.run().ok(), "+");
    assert_eq!(home.bash(&["--here"], script).ok(), "+");
    for _ in 0..2 {
        let code = "function handler() { return Deno.readTextFileSync('/home/sandbox/.cache/count') }";
        assert_eq!(home.ctl(&[&["run"], &DEV[..], &["js", "-c", code]].concat()).ok(), "++\n");
    }
}

#[test]
fn the_network_is_off_until_the_flag_that_a_refusal_names() {
    let world = World::allowing(&[]);
    world.home.policy(
        "mine",
        "extends = 'dev'\nnetwork.allow_private = ['127.0.0.1']\nnetwork.hosts.'a.test' = '127.0.0.1'",
    );
    let fetch = |flags: &[&str], url: &str| {
        world.sandboxctl(&["exec", "--policy", "mine", "--here"]).args(flags).args(["curl", "-s", url]).run()
    };
    fetch(&[], "http://a.test").fails(6, "`--allow-net a.test`");
    assert_eq!(fetch(&["--allow-net", "a.test"], "http://a.test").ok(), "hello a.test\n");
    fetch(&["--allow-net", "a.test:80"], "http://b.test").fails(6, "`--allow-net b.test`");
    fetch(&["--allow-net", "localhost"], "http://a.test").fails(125, "is the run's own loopback");
}

#[test]
fn env_passes_on_a_variable_by_its_name() {
    let home = Home::new().env("GIVEN", "a=b").env("OTHER", "canary");
    let script = "echo $GIVEN ${OTHER-unset} ${ABSENT-unset}";
    assert_eq!(home.bash(&["--env", "GIVEN", "--env", "ABSENT"], script).ok(), "a=b unset unset\n");
}
