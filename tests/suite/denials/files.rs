//! File errors, in each language's wording.

use std::fs;

use tempfile::TempDir;

use super::*;

/// A host folder with `canary` in it. A run has a `/tmp` of its own, where a missing file is no refusal.
pub(super) fn outside() -> (TempDir, String, String) {
    let folder = tempfile::Builder::new().prefix("sandboxd-").tempdir_in("/run/lock").unwrap();
    let path = folder.path().canonicalize().unwrap().display().to_string();
    let canary = format!("{path}/canary");
    fs::write(&canary, "canary").unwrap();
    (folder, path, canary)
}

/// Each piece of code has `PATH` in it.
#[track_caller]
fn assert_explained(home: &Home, language: &str, read: &str, write: &str) {
    let (_kept, folder, canary) = outside();
    let line = assert_lifted(home, "", (language, &read.replace("PATH", &canary)), "file", &canary);
    assert_eq!(line, format!("filesystem.read = [\"{canary}\"]"));

    let (policy, new) = (format!("filesystem.read = ['{folder}']"), format!("{folder}/new"));
    let line = assert_lifted(home, &policy, (language, &write.replace("PATH", &new)), "file", &new);
    assert_eq!(line, format!("move {folder}"));
    assert!(fs::exists(new).unwrap());
}

#[test]
fn in_python() {
    assert_explained(&Home::new(), "python", "open('PATH').read()", "open('PATH', 'w').close()");
}

#[test]
fn in_deno() {
    let (read, write) = ("await Deno.readTextFile('PATH')", "await Deno.writeTextFile('PATH', '')");
    assert_explained(&Home::new(), "typescript", read, write);
}

#[test]
fn in_nodes_fs() {
    let (read, write) = ("require('fs').readFileSync('PATH')", "require('fs').writeFileSync('PATH', '')");
    assert_explained(&Home::new(), "javascript", read, write);
}

#[test]
fn in_the_shell() {
    assert_explained(&Home::new(), "shell", "cat PATH", "echo >PATH");
    assert_explained(&Home::new(), "shell", "ls PATH", "/bin/mkdir PATH");
}

#[test]
fn in_dash() {
    assert_explained(&Home::new(), "shell", "dash -c 'cat <PATH'", "dash -c 'echo >PATH'");
}

#[test]
fn a_refused_read_is_not_told_of_writing() {
    let home = Home::new();
    for path in ["/srv/data", "/srv/mkdir.txt"] {
        let hint = only_denial(&run(&home, "", "shell", &format!("cat {path}")), "file", path);
        let way = format!("add to policy `test`: filesystem.read = [\"{path}\"]");
        assert_eq!(hint, format!("`{path}` is not shared with the sandbox. To allow it, {way}"));
    }
}

#[test]
fn no_one_is_advised_to_make_the_system_writable() {
    let result = Home::new().mcp(&[]).call("shell", json!({ "command": "echo >/usr/note" }));
    let hint = "`/usr/note` is part of the system, and read-only; /workspace and /tmp are writable";
    assert_eq!(result["denials"], json!([{ "kind": "file", "target": "/usr/note", "hint": hint }]));
}

mod toolchains {
    use super::*;

    #[test]
    fn in_go() {
        let [read, write] =
            [r#"_, err := os.ReadFile("PATH")"#, r#"err := os.WriteFile("PATH", nil, 0o644)"#];
        assert_explained(&Home::with_go(), "go", &go("os", read), &go("os", write));
    }

    #[test]
    fn a_limit_in_go() {
        let code = go("os", r#"err := os.WriteFile("/tmp/a", make([]byte, 20<<20), 0o644)"#);
        assert_lifted(&Home::with_go(), "limits.disk = '16MiB'", ("go", &code), "limit", "disk");
    }
}

#[test]
fn a_limit_in_each_language() {
    let home = Home::new();
    for program in [
        ("python", "open('/tmp/a', 'wb').write(bytes(3 << 20))"),
        ("javascript", "await Deno.writeFile('/tmp/a', new Uint8Array(3 << 20))"),
        ("shell", "head -c 3M /dev/zero >/tmp/a"),
    ] {
        assert_eq!(
            assert_lifted(&home, "limits.disk = '2MiB'", program, "limit", "disk"),
            r#"limits.disk = "4MiB""#
        );
    }
}

#[test]
fn a_new_file_outside_the_view_needs_its_folder() {
    let (_kept, folder, _) = outside();
    let new = format!("{folder}/new");
    let line = assert_lifted(&Home::new(), "", ("shell", &format!("touch {new}")), "file", &new);
    assert_eq!(line, format!("filesystem.write = [\"{folder}\"]"));
}

#[test]
fn a_file_that_is_granted_alone_needs_only_itself() {
    let (_kept, _, canary) = outside();
    let policy = format!("filesystem.read = ['{canary}']");
    let line = assert_lifted(&Home::new(), &policy, ("shell", &format!("echo >{canary}")), "file", &canary);
    assert_eq!(line, format!("move {canary}"));
}

#[test]
fn a_read_only_mount_names_its_flag() {
    let home = Home::new();
    let mount = format!("{}:/data", home.folder("data"));
    assert_has(&home.bash(&["--mount", &mount], "touch /data/new").exits(1).stderr, "`--mount` with `:rw`");
    home.bash(&["--mount", &format!("{mount}:rw")], "touch /data/new").ok();
}

#[test]
fn a_model_cannot_tell_whether_the_host_has_a_path() {
    let (home, (_kept, folder, canary)) = (Home::new(), outside());
    let daemon = home.daemon();
    let command = format!("cat {canary}; touch {canary}; ls {folder}; mkdir {folder}/new");
    let ask = || {
        let mut result = daemon.client().call("shell", json!({ "command": command }));
        for varying in ["run_id", "duration_ms", "cpu_ms", "peak_memory_bytes"] {
            result[varying].take();
        }
        result
    };
    let present = ask();
    assert!(denied(&present).contains(&format!("file {canary}")), "{present:#}");
    fs::remove_dir_all(&folder).unwrap();
    assert_eq!(ask(), present);
}

#[test]
fn a_person_is_told_only_of_files_that_the_host_has() {
    let home = Home::new();
    let canary = home.write("data/canary", "canary");
    let hint = only_denial(&home.exec_under("", &["cat", &canary]), "file", &canary);
    assert_eq!(home.exec_under(&lifted("", &hint), &["cat", &canary])["stdout"], "canary");
    assert_eq!(denied(&home.exec_under("", &["cat", &format!("/missing-{}", unique())])), [""; 0]);
}
