//! `sandboxctl mcp --here`: every tool sees the same project.

use super::*;

fn in_session(client: &mut Client, command: &str) -> Value {
    succeeded(client.call("shell", json!({ "command": command, "session": "s" })))
}

#[test]
fn calls_sessions_and_other_commands_share_one_draft() {
    let home = Home::new();
    host(&home, "echo old | tee a b");
    let mut client = home.mcp(&REVIEW);
    assert_eq!(in_session(&mut client, "cat a b; ls; export KEPT=1")["stdout"], "old\nold\na\nb\n");
    client.shell("echo call >>a; mkdir new");
    draft(&home, "echo command >>a");
    // As an editor saves.
    host(&home, "echo host >saved; mv saved b");
    assert_eq!(
        in_session(&mut client, "cat a b; cd new; echo $KEPT >c")["stdout"],
        "old\ncall\ncommand\nhost\n"
    );
    assert_eq!(client.python("open('new/c').read()"), "1\n");

    // The server is still running, with sandboxes parked on the draft as it was.
    changes(&home, &["apply", "new"]).ok();
    changes(&home, &["discard", "a"]).ok();
    assert_eq!(client.shell("cat a new/c; echo more >>new/c"), "old\n1\n");
    let afresh = in_session(&mut client, "cat new/c");
    assert_eq!(afresh["stdout"], "1\nmore\n");
    assert_has(&afresh["notice"], "started afresh");
    assert_eq!(listed(&home, &[]), ["modified new/c"]);
}

#[test]
fn the_file_tools_see_the_project_as_the_shell_does() {
    for flags in [&["--here"][..], &["--here", "--write"], &REVIEW] {
        let home = Home::new();
        home.write("project/src/main", "old\n");
        home.write("outside", "canary");
        let secret = home.write("project/secret", "canary");
        let policy =
            home.policy("hiding", &format!("extends = 'standard'\n[filesystem]\nhide = ['{secret}']"));
        let mut client = home.mcp(&[flags, &["--policy", &policy]].concat());
        let mut read = |path: &str| client.call("read_file", json!({ "path": path }));
        assert_eq!(succeeded(read("src/main"))["content"], "old\n");
        assert_eq!(succeeded(read(&home.path("project/src/main")))["content"], "old\n");
        assert_failed(&read("secret"), "error", "Permission denied");
        assert_failed(&read("../outside"), "error", "No such file");
        assert_has(&succeeded(client.call("list_files", json!({})))["entries"], "src/main");

        succeeded(client.call("write_file", json!({ "path": "/workspace/note", "content": "kept\n" })));
        assert_eq!(client.shell("cat /workspace/note"), "kept\n");
        let edit = json!({ "path": "src/main", "old": "old", "new": "new" });
        let edited = client.call("edit_file", edit);
        if flags.len() == 1 {
            assert_failed(&edited, "refused", "would be discarded");
            succeeded(client.call("write_file", json!({ "path": "new", "content": "1", "session": "s" })));
            assert_eq!(in_session(&mut client, "cat new")["stdout"], "1");
            continue;
        }
        succeeded(edited);
        assert_eq!(client.shell("cat src/main; echo made >made"), "new\n");
        assert_eq!(client.call("read_file", json!({ "path": "made" }))["content"], "made\n");
        assert_eq!(home.read("project/src/main"), if flags == REVIEW { "old\n" } else { "new\n" });
    }
}
