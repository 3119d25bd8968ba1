//! Sandboxes whose mounts are copied from a prepared namespace, beside the first few, which build their own.

use std::fs;

use crate::support::*;

/// Nothing is parked, so each call shows the host as it is then.
fn home(policy: &str) -> Home {
    let home = Home::new();
    home.write("project/secret", "secret");
    home.folder("project/inner");
    home.start_as(Start::Cold, &policy.replace('@', &home.path("project")));
    home
}

/// Calls until a nested launcher serves. It is the process that outlasts calls in a pid namespace of its own.
fn warm_up(daemon: &Daemon, client: &mut Client) {
    let is_nested = |pid: &i32| {
        let status = procfs::process::Process::new(*pid).and_then(|process| process.status());
        status.is_ok_and(|status| {
            status.nspid.is_some_and(|pids| pids.last() == Some(&1)) && status.capeff != 0
        })
    };
    for _ in 0..6 {
        client.shell("true");
    }
    assert!(descendants_of(daemon.process.pid()).iter().any(is_nested));
}

#[test]
fn the_first_sandbox_and_a_later_one_have_the_same_tree() {
    let home = home("filesystem = { read = ['@'], hide = ['@/secret'] }");
    let daemon = home.daemon();
    let mut client = daemon.client();
    let look = "cut -d' ' -f5,6 /proc/self/mountinfo | sort; find / -xdev -printf '%p %U:%G %m %l\\n' | sort
        cat /proc/self/{uid,gid}_map; echo /proc/[0-9]*; stat -fc '%b %f %c %d' / /tmp; touch /etc/passwd /new 2>&1; true";
    let first = client.shell(look);
    assert_has(&first, "/etc/passwd 1000:1000 644");
    assert_has(&first, "'/new': Read-only file system");
    warm_up(&daemon, &mut client);
    assert_eq!(client.shell(look), first);
}

#[test]
fn a_hidden_file_that_the_host_moves_aside_and_writes_again_stays_hidden() {
    let home = home("filesystem = { write = ['@'], hide = ['@/secret'] }");
    let daemon = home.daemon();
    let mut client = daemon.client();
    warm_up(&daemon, &mut client);
    fs::rename(home.path("project/secret"), home.path("project/old")).unwrap();
    home.write("project/secret", "new");
    let seen = client.shell(&format!("cd {}; cat old secret 2>&1; true", home.path("project")));
    assert_eq!(seen, "secretcat: secret: Permission denied\n");
}

#[test]
fn a_common_view_follows_the_folder_that_takes_its_place() {
    let home = home("");
    let daemon = home.daemon();
    let mut client = daemon.client();
    warm_up(&daemon, &mut client);
    let cache = home.state().join("cache");
    let index = fs::read_to_string(cache.join("etc-index")).unwrap();
    let copy = cache.join(index.lines().last().unwrap());
    fs::rename(&copy, home.path("old")).unwrap();
    fs::rename(home.path("project"), &copy).unwrap();
    assert_eq!(client.shell("ls /sandbox/etc"), "inner\nsecret\n");
}

#[test]
fn a_mount_that_the_host_adds_later_is_seen() {
    let home = home("filesystem.read = ['@']");
    let inner = home.path("project/inner");
    let go = home.path("go");
    let mount = format!(
        "until [ -e {go} ]; do sleep 0.1; done; mount -t tmpfs none {inner} && echo new >{inner}/note"
    );
    let mut command = home.after_mounting(&format!("timeout 170 sh -c '{mount}; rm {go}' & exec \"$@\""));
    command.arg(places::program("sandboxd"));
    let daemon = Daemon::start(command, home.socket());
    let mut client = daemon.client();
    warm_up(&daemon, &mut client);
    assert_eq!(client.shell(&format!("ls {inner}")), "");
    home.write("go", "");
    eventually("the host has mounted it", || !fs::exists(&go).unwrap());
    assert_eq!(client.shell(&format!("cat {inner}/note")), "new\n");
}

/// Root sends a launcher one descriptor for each, and a message holds 253.
#[test]
fn hundreds_of_shared_paths_are_there_in_every_sandbox() {
    for count in [220, 300] {
        let home = Home::new();
        let paths = Vec::from_iter((0..count).map(|number| home.folder(&format!("many/{number}"))));
        let policy = home.policy("many", &format!("filesystem.read = {}", json!(paths)));
        home.config("default_policy = 'many'");
        let many = home.path("many");
        let list = format!("ls {many} | wc -l");
        let local = home.ctl(&["--local", "exec", "--policy", &policy, "--", "sh", "-c", &list]).ok();
        assert_eq!(local, format!("{count}\n"));
        let daemon = home.daemon();
        let mut client = daemon.client();
        for _ in 0..4 {
            assert_eq!(client.shell(&list), local);
            assert_eq!(client.python(&format!("import os; len(os.listdir('{many}'))")), count);
        }
    }
}
