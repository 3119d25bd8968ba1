//! Each reader is told of a way that is open to them, and that way works.

use std::fs;

use super::*;

const TAKES_100_MIB: &str = "data = bytes(1) * 100_000_000; data = bytearray(data)";

/// What stands in backticks after `lead`.
#[track_caller]
fn quoted_after<'a>(hint: &'a str, lead: &str) -> &'a str {
    let (_, rest) = hint.split_once(&format!("{lead} `")).unwrap_or_else(|| panic!("no {lead:?} in: {hint}"));
    rest.split('`').next().unwrap()
}

/// Runs `sandboxctl` from a shell, as a person who pastes a hint's flags does.
fn typed(home: &Home, line: &str) -> Ran {
    home.command("bash").arg("-c").arg(format!("exec \"$0\" {line}")).arg(places::program("sandboxctl")).run()
}

/// `VERB OPTIONS REST` fails, and works with the hint's flags in place of `options`. Returns those flags.
#[track_caller]
fn assert_flag_lifts(home: &Home, verb: &str, options: &str, rest: &str) -> String {
    let refused = typed(home, &format!("{verb} {options} {rest}")).stderr;
    let flags = quoted_after(&refused, "run it with");
    typed(home, &format!("{verb} {flags} {rest}")).ok();
    flags.into()
}

#[test]
fn a_person_gets_a_flag() {
    let home = Home::new();
    let file = home.write("my data/it's", "");
    assert_flag_lifts(&home, "exec", "", &format!("-- cat \"{file}\""));
    assert_eq!(assert_flag_lifts(&home, "exec", "--timeout 100ms", "-- sleep 0.5"), "--timeout 60s");
    assert_eq!(
        assert_flag_lifts(&home, "run", "--timeout 100ms", "python -c 'import time; time.sleep(0.5)'"),
        "--timeout 60s"
    );
    let hog = format!("-- python3 -c '{TAKES_100_MIB}; import time; time.sleep(1)'");
    assert_eq!(assert_flag_lifts(&home, "exec", "--memory 150MiB", &hog), "--memory 300MiB");
}

#[test]
fn a_person_gets_the_file_to_create_and_then_to_edit() {
    let home = Home::new();
    let call = |number: libc::c_long| {
        home.python(&[], &format!("import ctypes; c = ctypes.CDLL(None, use_errno=True); c.syscall({number}, 0, 0, 0, 0, 0, 0); exit(ctypes.get_errno() == 1)"))
    };
    let hint = call(libc::SYS_ptrace).exits(1).stderr;
    let file = quoted_after(&hint, "create");
    assert_eq!(file, home.path(".config/sandboxd/policies/standard.toml"));
    home.policy("standard", &format!("{}\n{}", quoted_after(&hint, "after"), line_in(&hint)));
    call(libc::SYS_ptrace).ok();

    let hint = call(libc::SYS_process_vm_readv).exits(1).stderr;
    assert_eq!(quoted_after(&hint, "add to the list `syscalls.allow` in"), file);
    fs::write(file, lifted(&fs::read_to_string(file).unwrap(), &hint)).unwrap();
    call(libc::SYS_process_vm_readv).ok();
}

#[test]
fn a_hint_says_where_in_the_file_its_text_goes() {
    let home = Home::new();
    let data = home.folder("data");
    let (_kept, out, _) = files::outside();
    let script = format!("touch {out}/new");
    // The text is pasted at the `@`.
    for (policy, place) in [
        ("@\nextends = 'strict'\n[limits]\nprocesses = 64", "add at the top of"),
        ("@\nfilesystem.read = ['DATA']\n[limits]\nprocesses = 64", "add at the top of"),
        ("[filesystem]\n@\nread = ['DATA']\n[limits]\nprocesses = 64", "add under `[filesystem]` in"),
        ("filesystem = { read = ['DATA'], @ }", "add inside the braces of `filesystem` in"),
        ("[filesystem]\nwrite = ['DATA', @]", "add to the list `filesystem.write` in"),
    ] {
        let write = |pasted: &str| home.policy("own", &policy.replace('@', pasted).replace("DATA", &data));
        let file = write("");
        let said = home.bash(&["--policy", "own"], &script).exits(1).stderr;
        let lead = format!("{place} `{file}`: ");
        assert_has(&said, &lead);
        write(said.split_once(&lead).unwrap().1.trim());
        home.bash(&["--policy", "own"], &script).ok();
    }
}

#[test]
fn a_path_in_read_is_to_be_moved_to_write() {
    let home = Home::new();
    let script = format!("touch {}/new", home.folder("data"));
    let file = home.policy("own", "[filesystem]\nread = ['~/data']");
    let way =
        format!("move `{}` from `read` to `write` under `[filesystem]` in `{file}`\n", home.path("data"));
    let said = home.bash(&["--policy", "own"], &script).exits(1).stderr;
    assert!(said.ends_with(&format!("is read-only. To allow it, {way}")), "{said}");
    home.policy("own", "[filesystem]\nwrite = ['~/data']");
    home.bash(&["--policy", "own"], &script).ok();
}

#[test]
fn a_line_that_is_pasted_below_a_table_is_put_right() {
    let home = Home::new();
    for table in ["filesystem", "limits", "env"] {
        home.policy("own", &format!("[{table}]\nfilesystem.write = ['~/project']"));
        let ran = home.bash(&["--policy", "own"], "true");
        let said = ran.fails(125, "own.toml:2: this line is read as part of the table above it").stderr;
        let line = said.split_once("hint: write it under `[filesystem]` as: ").unwrap().1;
        home.policy("own", &format!("[filesystem]\n{line}"));
        home.bash(&["--policy", "own"], &format!("touch {}/new", home.path("project"))).ok();
    }
}

#[test]
fn here_is_not_offered_in_a_home_folder() {
    let home = Home::new();
    let notes = home.write("notes.txt", "notes");
    home.write(".ssh/id_canary", "");
    let at_home = |args: &[&str]| home.sandboxctl(&["exec"]).args(args).current_dir(home.path("")).run();
    for (file, is_offered) in [("notes.txt", true), (&notes, true), (".ssh/id_canary", false)] {
        let said = at_home(&["--", "cat", file]).exits(1).stderr;
        assert!(!said.contains("--here"), "{said}");
        assert_eq!(said.matches(&format!("`--mount {notes}`")).count(), usize::from(is_offered), "{said}");
        assert_eq!(said.contains("--mount"), is_offered, "{said}");
    }
    assert_eq!(at_home(&["--mount", &notes, "--", "cat", &notes]).ok(), "notes");

    // Nor would it show a file above the current folder.
    let said = home.ctl(&["exec", "--", "cat", "../notes.txt"]).exits(1).stderr;
    assert!(!said.contains("--here"), "{said}");
    home.write("project/notes.txt", "");
    home.ctl(&["exec", "--", "dash", "-c", "cat <notes.txt"]).fails(2, "which has notes.txt; add `--here`");
}

#[test]
fn a_daemons_user_gets_only_flags_that_it_accepts() {
    let home = Home::new();
    home.policy("standard", "extends = 'standard'\nlimits.max_timeout = '200ms'");
    let _daemon = home.daemon();
    let hint = home.bash(&[], "sleep 170").exits(124).stderr;
    assert_has(&hint, "reload the daemon after you give `limits.max_timeout` a new value in");
    assert_eq!(line_in(hint.trim()), "limits.max_timeout = \"400ms\"");
}

#[test]
fn a_model_gets_the_timeout_to_ask_for() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    let result = client.call_for_model("shell", json!({ "command": "sleep 0.5", "timeout": 0.1 }));
    let hint = only_denial(&result, "limit", "timeout");
    assert!(hint.ends_with("To allow it, call again with `timeout: 60`"), "{hint}");
    succeeded(client.call_for_model("shell", json!({ "command": "sleep 0.5", "timeout": 60 })));
}

#[test]
fn a_model_gets_a_policy_only_if_it_may_name_it() {
    let home = Home::new();
    let mut arguments = json!({ "path": "a", "content": "a", "policy": "strict" });
    let mut client = home.mcp(&[]);
    let hint = only_denial(&client.call_for_model("write_file", arguments.clone()), "file", "/workspace");
    assert_eq!(quoted_after(&hint, "call again with"), "policy: \"standard\"");

    let pinned = home.mcp(&["--policy", "strict"]).call_for_model("write_file", arguments.clone());
    assert_has(
        &only_denial(&pinned, "file", "/workspace"),
        "To allow it, the operator must add to a policy that extends `strict`",
    );
    arguments["policy"] = "standard".into();
    succeeded(client.call_for_model("write_file", arguments));
}

#[test]
fn a_quota_is_not_blamed_on_the_policy() {
    let home = Home::new();
    home.config(&format!("[callers.me]\nuser = {}\nquota.memory = '64MiB'", nix::unistd::geteuid()));
    let code = format!("{TAKES_100_MIB}; import time; time.sleep(170)");
    let result = home.mcp(&[]).call("run_python", json!({ "code": code }));
    assert!(
        only_denial(&result, "limit", "memory")
            .ends_with("raise `quota.memory` for this caller in the config")
    );
}

#[test]
fn no_grant_is_offered_that_is_useless_or_unsafe() {
    let home = Home::new();
    let key = home.write(".ssh/id_canary", "");
    for (script, says) in [
        ("unshare -U true".into(), "cannot mount or hold another sandbox under any policy"),
        (format!("cat {key}"), "it holds credentials"),
        ("touch /root/canary".into(), "a whole home folder"),
        ("mkdir /var/lib/dpkg/canary".into(), "system packages cannot be installed in a run"),
    ] {
        let said = home.bash(&[], &script).exits(1).stderr;
        assert_has(&said, says);
        assert!(!said.contains("To allow it"), "{said}");
    }
}

#[test]
fn a_program_that_is_only_off_the_path_is_not_said_to_be_unseen() {
    let home = Home::new();
    let program = home.script("project/.venv/bin/canary", "#!/bin/sh\ncat \"${0%/*}/../pyvenv.cfg\"");
    home.write("project/.venv/pyvenv.cfg", "whole");
    let path = format!("{}:{}", home.path("project/.venv/bin"), std::env::var("PATH").unwrap());
    let home = home.env("PATH", path);

    let hint = typed(&home, "exec --here -- canary").exits(127).stderr;
    assert!(!hint.contains("does not show"), "{hint}");
    assert_eq!(
        typed(&home, &format!("exec --here -- {}", quoted_after(&hint, "by its path,"))).ok(),
        "whole"
    );
    let hint = typed(&home, "exec -- canary").exits(127).stderr;
    assert_eq!(typed(&home, &format!("exec {} -- {program}", quoted_after(&hint, "add"))).ok(), "whole");
}

#[test]
fn files_that_fill_the_memory_are_named_as_the_cause() {
    let home = Home::new();
    let script = "head -c 80M /dev/zero >big";
    let said = home.bash(&["--here", "--memory", "64MiB"], script).stderr;
    assert_has(&said, "mostly with files in /tmp and in the shared folder whose writes are discarded");
    home.bash(&["--here", "--memory", "64MiB", quoted_after(&said, "With")], script).ok();
}

#[test]
fn a_full_folder_is_explained_though_the_script_goes_on() {
    let home = Home::new();
    let policy = home.policy_file("limits.disk = '2MiB'");
    let script = "for name in a b; do head -c 1500K /dev/zero >/tmp/$name; done; rm /tmp/a /tmp/b";
    let hint = home.bash(&["--policy", &policy], script).exits(0).stderr;
    fs::write(&policy, lifted(&fs::read_to_string(&policy).unwrap(), &hint)).unwrap();
    assert_eq!(home.bash(&["--policy", &policy], script).exits(0).stderr, "");
}
