//! `sandboxctl workspace list` and `rm`.

use super::*;

#[test]
fn rm_takes_the_whole_folder_of_one_workspace() {
    let home = Home::new();
    home.bash(&["--workspace", "a"], "mkdir d; head -c 100000 /dev/urandom > d/f").ok();
    home.bash(&["--workspace", "b"], "touch kept").ok();
    let listed = home.ctl(&["workspace", "list", "--json"]).json();
    assert_eq!(
        [&listed[0]["name"], &listed[0]["files"], &listed[1]["name"]],
        [&json!("a"), &json!(2), &json!("b")]
    );
    assert!(listed[0]["bytes"].as_u64().unwrap() >= 100_000);

    home.ctl(&["workspace", "rm", "a"]).ok();
    assert!(!home.workspace("a").parent().unwrap().exists());
    home.ctl(&["workspace", "rm", "a"]).fails(1, "there is no workspace `a`");
    home.ctl(&["workspace", "rm", ".."]).fails(1, "a workspace's name is");
    assert!(home.workspace("b").join("kept").exists());
}

#[test]
fn rm_ends_sessions_but_no_run_and_nothing_of_another_engine() {
    let home = Home::new();
    let daemon = home.daemon();
    let mut client = daemon.client();
    let waiting =
        client.begin("shell", json!({ "command": "touch started; until [ -e stop ]; do sleep 0.02; done" }));
    eventually("it runs", || home.workspace("default").join("started").exists());
    home.ctl(&["workspace", "rm", "default"]).fails(1, "it is in use");
    home.ctl(&["workspace", "rm", "--local", "default"]).fails(1, "it is in use");
    succeeded(write(&mut client, "stop", ""));
    succeeded(client.finish(waiting));

    for workspace in ["default", "other"] {
        succeeded(
            client.call("run_python", json!({ "code": "x = 1", "session": "s", "workspace": workspace })),
        );
    }
    home.ctl(&["workspace", "rm", "--local", "default"]).fails(1, "close its sessions");
    home.ctl(&["workspace", "rm", "default"]).ok();
    assert!(!home.workspace("default").exists());
    let mut value_in =
        |workspace| client.call("run_python", json!({ "code": "x", "session": "s", "workspace": workspace }));
    assert_eq!(value_in("other")["result"], 1);
    assert_failed(&value_in("default"), "error", "NameError");
}

#[test]
fn parked_sandboxes_neither_block_rm_nor_serve_after_it() {
    let home = Home::new();
    let daemon = home.daemon();
    let mut client = daemon.client();
    for engine in [&[][..], &["--local"]].repeat(3) {
        assert_eq!(client.shell("ls; touch f"), "");
        assert!(home.workspace("default").join("f").exists());
        eventually("one is parked", || home.status()["parked"] != 0);
        home.ctl(&[&["workspace", "rm", "default"], engine].concat()).ok();
    }
}

mod as_root {
    use super::*;

    #[test]
    fn a_caller_reaches_only_its_own_workspaces() {
        let home = Home::new();
        let socket = home.path("open/mcp.sock");
        home.folder("open");
        let daemon = Daemon::start(home.sandboxd(&["--socket", &socket]), &socket);
        std::fs::set_permissions(&socket, std::os::unix::fs::PermissionsExt::from_mode(0o666)).unwrap();
        succeeded(write(&mut daemon.client(), "f", "root's"));
        let other = |args: &[&str]| {
            home.sandboxctl_as(OTHER_UID, &[&["--socket", &socket, "workspace"], args].concat()).run()
        };
        assert_eq!(other(&["list", "--json"]).ok(), "[]\n");
        other(&["cp", "default:f", "-"]).fails(1, "No such file");
        other(&["rm", "default"]).fails(1, "there is no workspace");
        for command in
            [&["list"][..], &["rm", "default"], &["copy", "default", "b"], &["cp", "default:f", "-"]]
        {
            other(&[command, &["--caller", "root"]].concat())
                .fails(1, "only an admin may act for another caller");
        }
        let admin = |args: &[&str]| home.ctl(&[&["--socket", &socket, "workspace"], args].concat());
        assert_eq!(admin(&["cp", "default:f", "-"]).ok(), "root's");
        assert_eq!(admin(&["cp", "--caller", "root", "default:f", "-"]).ok(), "root's");

        let theirs = format!("uid-{OTHER_UID}");
        admin(&["cp", "--caller", &theirs, &home.write("gift", "gift"), "w:"]).ok();
        assert_eq!(other(&["cp", "w:gift", "-"]).ok(), "gift");
        admin(&["--caller", &theirs, "rm", "w"]).ok();
        assert_eq!(other(&["list", "--json"]).ok(), "[]\n");
    }
}
