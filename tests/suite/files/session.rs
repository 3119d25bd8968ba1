//! The file tools in a session.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use super::*;

/// A client whose calls all name one session.
struct InSession(Client);

impl InSession {
    #[track_caller]
    fn call(&mut self, tool: &str, mut arguments: Value) -> Value {
        arguments["session"] = "s".into();
        self.0.call(tool, arguments)
    }

    #[track_caller]
    fn shell(&mut self, command: &str) -> Value {
        succeeded(self.call("shell", json!({ "command": command })))["stdout"].take()
    }

    #[track_caller]
    fn read(&mut self, path: &str) -> Value {
        self.call("read_file", json!({ "path": path }))
    }

    #[track_caller]
    fn write(&mut self, path: &str, content: &str) -> Value {
        self.call("write_file", json!({ "path": path, "content": content }))
    }

    #[track_caller]
    fn edit(&mut self, path: &str, old: &str, new: &str) -> Value {
        self.call("edit_file", json!({ "path": path, "old": old, "new": new }))
    }
}

#[test]
fn the_tools_reach_what_the_sessions_code_does() {
    let home = Home::new();
    for policy in ["standard", "strict"] {
        let mut session = InSession(home.mcp(&["--policy", policy]));
        for (given, shown) in
            [("/tmp/a/b/f", "/tmp/a/b/f"), ("~/f", "/home/sandbox/f"), ("/workspace/./d/f", "d/f")]
        {
            assert_eq!(succeeded(session.write(given, "one\n"))["path"], shown);
            succeeded(session.edit(given, "one", "two"));
        }
        let next = succeeded(session.call("shell", json!({ "command": "cat /tmp/a/b/f ~/f d/f" })));
        assert_eq!((&next["stdout"], next.get("files")), (&json!("two\ntwo\ntwo\n"), None));

        // A relative path does not follow the shell's folder, and `..` does follow a symlink.
        session.shell("ln -s /tmp/a/b link; ln -s b/f /tmp/a/alias; chmod 750 link/f; cd /tmp");
        succeeded(session.edit("link/../alias", "two", "three"));
        let seen = session.shell("stat -c '%U %a %F' a a/alias a/b/f; cat a/b/f; ls -A a/b");
        assert_eq!(
            seen,
            "sandbox 755 directory\nsandbox 777 symbolic link\nsandbox 750 regular file\nthree\nf\n"
        );
        assert_eq!(session.read("d/f")["content"], "two\n");
        assert_eq!(session.read("/etc/passwd")["content"], session.shell("cat /etc/passwd"));
        let listed = session.call("list_files", json!({ "path": "/tmp/a" }));
        assert_eq!(paths(&listed), ["/tmp/a/alias", "/tmp/a/b", "/tmp/a/b/f"]);
        assert_eq!(listed["entries"][2], json!({ "path": "/tmp/a/b/f", "type": "file", "size": 6 }));

        let other = session.0.call("read_file", json!({ "path": "/tmp/a/b/f", "session": "other" }));
        assert_failed(&other, "error", "cannot read `/tmp/a/b/f`: No such file");
        assert_failed(&read(&mut session.0, "/tmp/a/b/f"), "refused", "is outside /workspace");
    }
}

#[test]
fn they_have_the_sessions_rights_and_never_the_daemons() {
    let home = Home::new();
    let canary = home.write("outside/canary", "canary");
    let shown = home.write("shown/f", "shown");
    let hidden = home.write("shown/secret", "canary");
    let text =
        format!("extends = 'standard'\n[filesystem]\nread = [{:?}]\nhide = [{hidden:?}]", home.path("shown"));
    let mut session = InSession(home.mcp(&["--policy", &home.policy_file(&text)]));
    assert_eq!(session.read(&shown)["content"], "shown");
    let up = "../".repeat(7);
    session.shell(&format!(
        "ln -s {canary} absolute; ln -s {up}outside up; ln -s /proc/1/root init
         echo own >locked; chmod 0 locked; echo own >fixed; chmod 444 fixed"
    ));
    for path in [&*canary, &hidden, "absolute", "up/canary", &format!("init{canary}"), "locked"] {
        let result = session.read(path);
        assert!(result["outcome"] == "error" && result["content"].is_null(), "{result}");
    }
    for (path, error) in [
        (&*shown, "Read-only"),
        ("/usr/new", "Read-only"),
        ("/new/f", "Read-only"),
        ("fixed", "Permission denied"),
    ] {
        assert_failed(&session.write(path, "x"), "error", error);
    }
    assert_has(&session.read("/srv/data")["denials"], "`/srv/data` is not shared with the sandbox");
    assert_has(&session.edit(&shown, "shown", "x")["denials"], "is read-only");
    assert_eq!(paths(&session.call("list_files", json!({ "path": home.path("shown") }))), [shown]);

    // The session's own /tmp takes this one.
    session.write("absolute", "x");
    assert_eq!([home.read("outside/canary"), home.read("shown/f")], ["canary", "shown"]);
    assert_eq!(session.shell("cat fixed"), "own\n");
}

#[test]
fn a_view_is_written_also_where_no_rename_can_be() {
    let home = Home::new();
    let in_folder = home.write("folder/f", "old text");
    let alone = home.write("single/f", "old text");
    fs::set_permissions(&in_folder, PermissionsExt::from_mode(0o640)).unwrap();
    let text = format!("extends = 'standard'\n[filesystem]\nwrite = [{:?}, {alone:?}]", home.path("folder"));
    let mut session = InSession(home.mcp(&["--policy", &home.policy_file(&text)]));
    for path in [&in_folder, &alone] {
        let owner_and_mode = || fs::metadata(path).map(|file| (file.uid(), file.gid(), file.mode())).unwrap();
        let before = owner_and_mode();
        succeeded(session.edit(path, "old", "a much longer"));
        succeeded(session.edit(path, "much longer", "new"));
        assert_eq!((fs::read_to_string(path).unwrap(), owner_and_mode()), ("a new text".into(), before));
    }
    assert_eq!([home.list("folder"), home.list("single")], [["f"], ["f"]]);
}

#[test]
fn fifos_devices_and_proc_neither_hang_nor_flood_them() {
    let home = Home::new();
    let mut session = InSession(home.mcp(&[]));
    session.shell("mkfifo /tmp/pipe; ln -s loop loop");
    for (path, error) in [
        ("/tmp/pipe", "it is a FIFO"),
        ("/dev/zero", "it is a socket or device"),
        ("/proc/self/oom_score_adj", "it is in /proc"),
        ("/proc/sys/kernel/hostname", "it is in /proc"),
        ("/tmp", "it is a folder"),
        ("loop", "Too many levels"),
        (&"x".repeat(60_000), "File name too long"),
    ] {
        assert_failed(&session.read(path), "error", error);
        assert_failed(&session.write(path, "0"), "error", error);
    }
    assert_failed(&session.call("list_files", json!({ "path": "/tmp/pipe" })), "error", "Not a directory");
    let from_proc = paths(&session.call("list_files", json!({ "path": "/", "cursor": "proc" })));
    assert_eq!(from_proc[0], "/proc");
    assert!(!from_proc[1].starts_with("/proc"), "{from_proc:?}");
}

#[test]
fn a_listing_has_the_same_pages_as_one_without_a_session() {
    let home = Home::new();
    let mut session = InSession(home.mcp(&[]));
    session.shell(
        r"mkdir -p a/b/c a.b z; touch a/{1..230} a/b/{1..150} a/b/c/$'\xff' m{1..210} z/end; ln -s a link",
    );
    for (recursive, count) in [(true, 598), (false, 214)] {
        let mut arguments = json!({ "recursive": recursive });
        let mut seen = 0;
        loop {
            let page = session.call("list_files", arguments.clone());
            let plain = session.0.call("list_files", arguments.clone());
            assert_eq!([&page["entries"], &page["next_cursor"]], [&plain["entries"], &plain["next_cursor"]]);
            seen += paths(&page).len();
            let Some(next) = page.get("next_cursor") else { break };
            arguments["cursor"] = next.clone();
        }
        assert_eq!(seen, count);
    }
}

#[test]
fn writes_count_towards_the_same_limits() {
    let home = Home::new();
    let mut session = InSession(
        home.mcp(&["--policy", &home.policy_file("extends = 'standard'\n[limits]\ndisk = '1MiB'")]),
    );
    let most = "x".repeat(700_000);
    session.shell("ln -s /workspace /tmp/link");
    for (first, second, error) in [
        ("f", "/tmp/link/new/g", "the workspace would pass its limit on disk space"),
        ("/tmp/f", "/tmp/g", "the session's temporary folders are full"),
    ] {
        succeeded(session.write(first, &most));
        assert_failed(&session.write(second, &most), "disk", error);
    }
    assert_failed(&session.write("/tmp/f", &most.repeat(2)), "disk", "larger than the limit on disk space");
    assert_eq!(session.shell("ls -A . /tmp; stat -c %s /tmp/f"), ".:\nf\n\n/tmp:\nf\nlink\n700000\n");
}

#[test]
fn edits_inside_and_outside_a_session_are_all_kept_while_a_command_runs() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    let lines = |word: &str| String::from_iter((0..20).map(|number| format!("{word} {number}.\n")));
    succeeded(write(&mut client, "f", &lines("old")));
    let waiting = client.begin(
        "shell",
        json!({ "command": "while grep -q old f; do sleep 0.02; done; cat f", "session": "s" }),
    );
    let begin = |number: usize| {
        let (old, new) = (format!("old {number}."), format!("new {number}."));
        client.begin(
            "edit_file",
            json!({ "path": "f", "old": old, "new": new, "session": (["s", ""][number % 2]) }),
        )
    };
    for id in Vec::from_iter((0..20).map(begin)) {
        succeeded(client.finish(id));
    }
    assert_eq!(client.finish(waiting)["stdout"], lines("new"));
}
