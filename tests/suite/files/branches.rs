//! `sandboxctl workspace copy`.

use super::*;
use crate::packages::Registry;

const DRAFTS: &str = ".local/state/sandboxd/workspaces/.transient";

fn copy(home: &Home, from: &str, to: &str) -> Ran {
    home.ctl(&["workspace", "copy", from, to])
}

#[test]
fn a_copy_has_the_files_and_the_packages_and_then_goes_its_own_way() {
    let registry = Registry::with("wheel('alpha', '1.0')");
    let home = &registry.home;
    let daemon = home.daemon();
    let mut client = daemon.client();
    assert_eq!(client.python("import alpha\nopen('f', 'w').write('first')"), 5);
    copy(home, "default", "branch").ok();
    registry.stop();

    let code = "old = open('f').read(); open('g', 'w').close()\n[old, __import__('alpha').VERSION]";
    let result = succeeded(client.call("run_python", json!({ "code": code, "workspace": "branch" })));
    assert_eq!((&result["result"], &result["files"]), (&json!(["first", "1.0"]), &json!(["g"])));
    assert_eq!(result.get("installed"), None);
    home.bash(&["--workspace", "branch"], "echo second >>f").ok();
    assert_eq!(client.shell("ls; cat f"), "f\nfirst");
}

#[test]
fn a_hostile_tree_is_copied_as_it_is_and_takes_no_more_room() {
    let home = Home::new();
    let canary = home.write("outside/canary", "canary");
    let make = format!(
        r"mkdir -p locked/inner empty; echo secret >locked/inner/f; printf x >$'caf\xe9'; mkfifo pipe
          ln -s {canary} absolute; ln -s ../../../../../../../outside up; ln -s loop loop
          head -c 1M /dev/urandom >shared; for n in {{1..50}}; do ln shared link$n; done
          truncate -s 200M sparse; echo end >>sparse; truncate -s 300M sparse
          touch -d 2001-02-03 shared empty; chmod 750 shared; chmod 0 locked/inner/f locked/inner locked"
    );
    home.bash(&[], &make).ok();
    copy(&home, "default", "new").ok();

    let describe = r"stat -c %a locked; chmod 700 locked; stat -c %a locked/inner; chmod 700 locked/inner
        find . -mindepth 1 -printf '%p %y %m %u %n %l %T@\n' | sort; chmod 600 locked/inner/f
        cat locked/inner/f; cksum shared; tail -c 100M sparse | head -c 3; stat -c %s sparse";
    let [original, copied] = ["default", "new"].map(|name| home.bash(&["--workspace", name], describe).ok());
    assert_eq!(copied, original);
    assert!(
        copied.starts_with("0\n0\n") && copied.contains("secret\n") && copied.contains("end"),
        "{copied}"
    );
    let listed = home.ctl(&["workspace", "list", "--json"]).json();
    assert!(listed[1]["bytes"].as_u64().unwrap() < 2 << 20, "{listed}");
    assert_eq!((home.list("outside"), home.read("outside/canary")), (vec!["canary".into()], "canary".into()));
}

#[test]
fn a_folder_that_keeps_turning_into_a_symlink_is_never_followed() {
    let home = Home::new();
    home.write("outside/canary", "canary");
    let daemon = home.daemon();
    let mut client = daemon.client();
    let flip = format!(
        "import ctypes, os\nos.mkdir('a'); open('a/own', 'w').close(); os.symlink({:?}, 'b')\n\
         while not os.path.exists('stop'): ctypes.CDLL(None).renameat2(-100, b'a', -100, b'b', 2)",
        home.path("outside")
    );
    let flipping = client.begin("run_python", json!({ "code": flip }));
    eventually("it has begun", || home.workspace("default").join("b").is_symlink());
    for name in (0..10).map(|number| format!("copy-{number}")) {
        copy(&home, "default", &name).ok();
        let found = paths(&client.call("list_files", json!({ "workspace": name })));
        assert!(found.contains(&"a".into()) && !found.concat().contains("canary"), "{found:?}");
    }
    succeeded(write(&mut client, "stop", ""));
    succeeded(client.finish(flipping));
}

#[test]
fn a_copy_that_cannot_be_made_says_why_and_leaves_nothing() {
    let home = Home::new();
    home.policy("small", "extends = 'standard'\n[limits]\ndisk = '1MiB'");
    let me = nix::unistd::geteuid();
    home.config(&format!(
        "policies = ['standard', 'small', 'strict']\n[callers.me]\nuser = {me}\nquota.workspaces = 3"
    ));
    let _daemon = home.daemon();
    home.bash(&["--workspace", "a"], "head -c 2M /dev/zero >f").ok();
    home.bash(&["--workspace", "deep"], "touch kept; mkdir -p $(printf 'd/%.0s' {1..300})");
    for (from, to, error) in [
        ("a", "deep", "there is a workspace `deep` already"),
        ("a", "a", "there is a workspace `a` already"),
        ("absent", "b", "there is no workspace `absent`"),
        ("a", "../b", "a workspace's name is"),
        ("a:f", "b", "`workspace cp` copies files"),
        ("deep", "b", "cannot copy workspace `deep`: the workspace would pass its limit on files"),
    ] {
        copy(&home, from, to).fails(1, error);
    }
    home.ctl(&["workspace", "copy", "--policy", "small", "a", "b"]).fails(1, "its limit on disk space");
    home.ctl(&["workspace", "copy", "--policy", "strict", "a", "b"]).fails(1, "keeps no files");
    assert!(!home.workspace("b").exists() && home.workspace("deep").join("kept").exists());
    assert_eq!(home.list(DRAFTS), [""; 0]);

    copy(&home, "a", "b").ok();
    copy(&home, "a", "c").fails(1, "the quota of 3 workspaces is used up");
}
