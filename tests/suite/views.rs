//! What stays hidden or read-only within a view of the host.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;

use crate::support::*;

mod system;

/// Prints the errno of each of its arguments, a Python expression.
const ATTEMPT: &str = "import errno, os, socket, sys
os.chdir(sys.argv[1])
def read(path): return open(path).read()
def write(path): open(path, 'a').write('+')
for attempt in sys.argv[2:]:
    try: print(eval(attempt) or 'ok')
    except OSError as error: print(errno.errorcode[error.errno])";

/// A home whose `project` holds a file, a secret and a folder of secrets.
fn project() -> Home {
    let home = Home::new();
    for (path, content) in
        [("open", "open"), ("app/open", "open"), ("app/.env", "secret"), ("keys/a", "secret")]
    {
        home.write(&format!("project/{path}"), content);
    }
    home
}

/// A policy file whose `filesystem` table is `table`, with `@` for the project's path.
fn files(home: &Home, table: &str) -> String {
    home.policy_file(&format!("[filesystem]\n{}", table.replace('@', &home.path("project"))))
}

/// Each attempt, made in `folder`, gives its value, `ok` or an errno.
#[track_caller]
fn assert_attempts(home: &Home, options: &[&str], folder: &str, expected: &[(&str, &str)]) {
    let attempts: Vec<&str> = expected.iter().map(|(attempt, _)| *attempt).collect();
    let printed =
        home.ctl(&[&["exec"], options, &["--", "python3", "-c", ATTEMPT, folder], &attempts].concat()).ok();
    assert_eq!(attempts.into_iter().zip(printed.lines()).collect::<Vec<_>>(), expected);
}

#[track_caller]
fn assert_in_project(home: &Home, table: &str, expected: &[(&str, &str)]) {
    assert_attempts(home, &["--policy", &files(home, table)], &home.path("project"), expected);
}

const HIDE: &str = "hide = ['@/app/.env', '@/keys', '@/absent/secret']";

#[test]
fn a_read_only_view_leaves_hidden_paths_out() {
    let home = project();
    std::os::unix::fs::symlink("app/.env", home.path("project/link")).unwrap();
    assert_in_project(&home, "read = ['@']", &[("read('link')", "secret"), ("read('keys/a')", "secret")]);
    let expected = [
        ("read('app/open')", "open"),
        ("read('app/.env')", "ENOENT"),
        ("read('link')", "ENOENT"),
        ("read('keys/a')", "ENOENT"),
        ("sorted(os.listdir())", "['app', 'link', 'open']"),
        ("write('app/new')", "EROFS"),
        ("write('app/open')", "EROFS"),
    ];
    assert_in_project(&home, &format!("read = ['@']\n{HIDE}"), &expected);
}

#[test]
fn a_hidden_file_stays_hidden_when_the_host_saves_it_atomically() {
    let home = project();
    let policy = files(&home, &format!("read = ['@']\n{HIDE}"));
    let script = "echo started; read; cat $0/{app/.env,absent/secret,app/open}";
    let args = ["exec", "--policy", &policy, "--", "bash", "-c", script, &home.path("project")];
    let mut run = home.sandboxctl(&args).start();
    run.await_stdout("started");
    fs::rename(home.write("project/app/.env.new", "secret"), home.path("project/app/.env")).unwrap();
    home.write("project/absent/secret", "secret");
    let ran = run.wait().exits(1);
    assert_eq!(ran.stdout, "started\nopen");
    assert_has(&ran.stderr, "take it out of `filesystem.hide`");
}

#[test]
fn a_masked_file_that_is_replaced_stays_hidden_from_parked_sandboxes() {
    let (home, table) = (project(), format!("[filesystem]\nwrite = ['@']\n{HIDE}"));
    home.start_as(Start::Parked, &table.replace('@', &home.path("project")));
    let mut run = Started::on(Start::Parked, &home, home.daemon());
    let read = json!({ "command": format!("cat {}", home.path("project/app/.env")) });
    assert_has(&run.call("shell", read.clone())["stderr"], "Permission denied");
    run.await_parked(1);
    // This takes the mask off the old file in every sandbox that exists.
    fs::rename(home.write("new", "secret"), home.path("project/app/.env")).unwrap();
    assert_has(&run.client.call("shell", read)["stderr"], "Permission denied");
}

#[test]
fn a_path_in_the_systems_folders_can_be_hidden_too() {
    let home = Home::new();
    let policy = home.policy("bare", "[filesystem]\nhide = ['/usr/bin/id']");
    assert_eq!(home.bash(&[], "id -un").ok(), "sandbox\n");
    assert_has(&home.bash(&["--policy", &policy], "id -un").exits(126).stderr, "/id: Permission denied");
}

#[test]
fn a_folder_too_large_to_rebuild_is_masked() {
    let home = project();
    (0..600).for_each(|number| drop(home.write(&format!("project/app/{number}"), "")));
    let expected = [("read('app/open')", "open"), ("read('app/.env')", "EACCES")];
    assert_in_project(&home, &format!("read = ['@']\n{HIDE}"), &expected);
}

#[test]
fn a_writable_view_masks_hidden_paths_and_pins_their_parents() {
    let home = project();
    let expected = [
        ("read('app/.env')", "EACCES"),
        ("os.chmod('app/.env', 0o600)", "EROFS"),
        ("os.listdir('keys') == []", "True"),
        ("write('keys/new')", "EROFS"),
        ("os.unlink('app/.env')", "EBUSY"),
        ("os.link('app/.env', 'app/copy')", "EXDEV"),
        ("os.rename('app/.env', 'app/moved')", "EBUSY"),
        ("os.rename('app', 'moved')", "EBUSY"),
        ("os.rename('keys', 'moved')", "EBUSY"),
        ("write('app/open')", "ok"),
        ("os.rename('open', 'moved')", "ok"),
    ];
    assert_in_project(&home, &format!("write = ['@']\n{HIDE}"), &expected);
    assert_eq!([home.read("project/app/.env"), home.read("project/app/open")], ["secret", "open+"]);
}

#[test]
fn hiding_follows_a_mount_to_its_place() {
    let home = project();
    let options = ["--policy", &files(&home, HIDE), "--mount", &format!("{}:/data", home.path("project"))];
    assert_attempts(
        &home,
        &options,
        "/data",
        &[("read('app/open')", "open"), ("read('app/.env')", "ENOENT")],
    );
    assert_has(&home.bash(&options, "cat /data/app/.env").exits(1).stderr, "`/data/app/.env` is hidden");
}

#[test]
fn discarded_writes_uncover_nothing_and_never_reach_the_host() {
    let home = project();
    let expected = [
        ("read('app/.env')", "EACCES"),
        ("os.listdir('keys') == []", "True"),
        ("os.rename('app', 'moved')", "EXDEV"),
        ("write('app/open')", "ok"),
        ("read('app/open')", "open+"),
        ("os.unlink('open')", "ok"),
    ];
    assert_attempts(&home, &["--policy", &files(&home, HIDE), "--here"], ".", &expected);
    assert_eq!([home.read("project/open"), home.read("project/app/open")], ["open", "open"]);
}

#[test]
fn a_read_only_path_stays_so_in_a_writable_view() {
    let home = project();
    let expected = [
        ("read('app/open')", "open"),
        ("write('app/open')", "EROFS"),
        ("os.rename('app/.env', 'app/open')", "EBUSY"),
        ("os.rename('app', 'moved')", "EBUSY"),
        ("write('keys/new')", "EROFS"),
        ("write('app/new')", "ok"),
    ];
    assert_in_project(&home, "write = ['@']\nread = ['@/app/open', '@/keys']", &expected);
}

#[test]
fn every_git_folder_is_read_only_unless_it_is_listed() {
    let home = project();
    let config = home.write("project/.git/config", "config");
    home.write("project/app/deep/.git/config", "config");
    home.write("project/keys/.git", "gitdir: ../.git");
    let expected = [
        ("read('.git/config')", "config"),
        ("write('.git/config')", "EROFS"),
        ("os.mkdir('.git/hooks')", "EROFS"),
        ("os.rename('.git', 'moved')", "EBUSY"),
        ("write('app/deep/.git/config')", "EROFS"),
        ("os.rename('app/deep', 'app/moved')", "EBUSY"),
        ("os.rename('app', 'moved')", "EBUSY"),
        ("write('keys/.git')", "EROFS"),
        ("write('app/deep/new')", "ok"),
    ];
    assert_attempts(&home, &["--here", "--write"], ".", &expected);

    let (policy, script) =
        (format!("filesystem.write = ['{}']", home.path("project")), format!("echo >{config}"));
    let hint = only_denial(&home.bash_under(&policy, &script), "file", &config);
    assert_has(&hint, "the host would run the repository's hooks and config. Commit on the host");
    assert!(!hint.contains("filesystem.write"), "{hint}");
    let listed = format!("filesystem.write = ['{}']", home.path("project/.git"));
    succeeded(home.bash_under(&merge(&policy, &listed), &script));
}

#[test]
fn a_git_folder_stays_read_only_after_a_run_has_locked_its_parent() {
    let home = project();
    home.write("project/app/.git/config", "config");
    home.bash(&["--here", "--write"], "chmod 100 app").ok();
    assert_attempts(
        &home,
        &["--here", "--write"],
        ".",
        &[("write('app/.git/config')", "EROFS"), ("write('open')", "ok")],
    );
    fs::set_permissions(home.path("project/app"), Permissions::from_mode(0o700)).unwrap();
}

#[test]
fn a_symlink_that_a_run_could_repoint_is_refused() {
    let home = project();
    std::os::unix::fs::symlink("keys", home.path("project/link")).unwrap();
    let ran =
        home.bash(&["--policy", &files(&home, "write = ['@']\nread = ['@/link']")], "echo ran").exits(125);
    assert_has(&ran.stderr, "is a symlink in a folder that a run can write");
    std::os::unix::fs::symlink("project/link", home.path("outer")).unwrap();
    let through = format!("write = ['@']\nread = ['{}']", home.path("outer"));
    home.bash(&["--policy", &files(&home, &through)], "echo ran").fails(125, "project/link` is a symlink");

    fs::rename(home.path("project/link"), home.path("project/.git")).unwrap();
    assert_has(&home.bash(&["--here", "--write"], "echo ran").exits(125).stderr, "which a run could replace");
    assert_eq!(home.bash(&["--here"], "echo ran").ok(), "ran\n");
}

#[test]
fn a_run_cannot_repoint_another_policys_view() {
    let home = project();
    let project = home.path("project");
    home.write("private/open", "secret");
    home.policy("writer", &format!("filesystem.write = ['{project}']"));
    home.policy("reader", &format!("filesystem.read = ['{project}/app']"));
    home.config("policies = ['writer', 'reader']");
    let _daemon = home.daemon();
    let read = || home.bash(&["--policy", "reader"], &format!("cat {project}/app/open"));
    assert_eq!(read().ok(), "open");
    home.bash(&["--policy", "writer"], &format!("cd {project}; mv app old; ln -s ../private app")).ok();
    read().fails(125, "app` is a symlink in a folder that a run can write");
}

#[test]
fn a_run_cannot_put_a_runtime_on_the_hosts_path() {
    let home = project();
    let search = format!("{}:{}", home.path("project/app/bin"), std::env::var("PATH").unwrap());
    let home = home.env("PATH", search);
    let plant = |options: &[&str]| home.bash(options, "mkdir -p app/bin && touch app/bin/python3");
    plant(&["--here", "--write"]).fails(125, "app/bin, which is on PATH");
    plant(&["--here"]).ok();
    std::os::unix::fs::symlink("../keys", home.path("project/app/bin")).unwrap();
    plant(&["--here", "--write"]).fails(125, "app/bin` is a symlink in a folder that a run can write");
    fs::remove_file(home.path("project/app/bin")).unwrap();
    home.folder("project/app/bin");
    plant(&["--here", "--write"]).fails(1, "Read-only file system");
}

#[test]
fn a_run_cannot_hold_up_others_with_a_lease() {
    let take = "import fcntl, os\nfile = os.open('/tmp/a', os.O_CREAT)
[attempt(fcntl.fcntl, file, command, fcntl.F_WRLCK) for command in (fcntl.F_GETLEASE, fcntl.F_SETLEASE)]";
    assert_eq!(Home::new().probe(&[], take), json!(["ok", "EPERM"]));
}

#[test]
fn a_setuid_file_can_be_neither_changed_nor_made() {
    let home = project();
    fs::set_permissions(home.path("project/app/open"), Permissions::from_mode(0o4600)).unwrap();
    let expected = [
        ("read('app/open')", "open"),
        ("write('app/open')", "EROFS"),
        ("os.link('app/open', 'app/copy')", "EXDEV"),
        ("os.chmod('open', 0o4600)", "EPERM"),
        ("os.open('new', os.O_CREAT, 0o2600)", "EPERM"),
        ("os.chmod('open', 0o600)", "ok"),
    ];
    assert_in_project(&home, "write = ['@']", &expected);
    assert_has(&home.bash(&["--mount", "app/open:rw"], "true").exits(125).stderr, "it is setuid");
}

#[test]
fn what_a_run_makes_in_a_view_belongs_to_the_folders_owner() {
    let home = project();
    home.bash(&["--here", "--write"], "touch new").ok();
    let owner = |path| fs::metadata(home.path(path)).map(|file| (file.uid(), file.gid())).unwrap();
    assert_eq!(owner("project/new"), owner("project"));
}

#[test]
fn nothing_is_created_in_the_hosts_folder() {
    let home = project();
    home.write("project/app/.git/config", "");
    let list = || Command::new("find").args([&home.path("project"), "-printf", "%p %T@\n"]).run().ok();
    let before = list();
    for view in ["read = ['@']", "write = ['@']"] {
        assert_in_project(&home, &format!("{view}\n{HIDE}"), &[("read('open')", "open")]);
    }
    let inner = format!("{}:{}", home.folder("other"), home.path("project/absent"));
    let ran = home.bash(&["--here", "--write", "--mount", &inner], "true").exits(125);
    assert_has(&ran.stderr, "a mount point inside a host folder must exist already");
    assert_eq!(list(), before);
}

#[test]
fn our_state_config_and_socket_are_in_no_view() {
    let home = project();
    home.config("# canary");
    home.folder(".config/sandboxd/policies");
    let _daemon = home.daemon();
    let expected = [
        ("read('project/open')", "open"),
        ("read('.config/sandboxd/sandboxd.toml')", "ENOENT"),
        ("read('.local/state/sandboxd/format')", "ENOENT"),
        ("socket.socket(socket.AF_UNIX).connect('.local/state/sandboxd/mcp.sock')", "ENOENT"),
        ("write('.config/sandboxd/new')", "EROFS"),
    ];
    for mode in ["ro", "rw"] {
        assert_attempts(&home, &["--mount", &format!("{}:/data:{mode}", home.path(""))], "/data", &expected);
    }
    let options = ["--mount", &format!("{}:/data:rw", home.path(""))];
    assert_attempts(&home, &options, "/data", &[("os.rename('.config', 'moved')", "EBUSY")]);
    let ran = home.bash(&["--mount", home.state().to_str().unwrap()], "true").exits(125);
    assert_has(&ran.stderr, "sandboxd keeps its state, config or socket there");
}

#[test]
fn a_config_in_a_read_only_view_stays_hidden_when_it_is_saved() {
    let home = project();
    let config = home.write("project/app/sandboxd.toml", "");
    let script = "echo started; read; cat /data/sandboxd.toml /data/open";
    let mut run = home
        .sandboxctl(&["--config", &config, "exec", "--mount", "app:/data", "--", "bash", "-c", script])
        .start();
    run.await_stdout("started");
    fs::rename(home.write("new", "# secret"), config).unwrap();
    assert_eq!(run.wait().exits(1).stdout, "started\nopen");
}

#[test]
fn a_run_cannot_create_a_config_or_change_its_own_policy() {
    let home = project();
    let ran = home.bash(&["--mount", &format!("{}:rw", home.folder(".config"))], "true").exits(125);
    assert_has(&ran.stderr, "which sandboxd obeys");

    let options = ["--here", "--write", "--policy", &home.write("project/own.toml", "")];
    assert_attempts(&home, &options, ".", &[("write('own.toml')", "EROFS"), ("write('open')", "ok")]);
}

#[test]
fn a_folder_in_var_tmp_can_be_shown() {
    let (home, folder) = (Home::new(), tempfile::tempdir_in("/var/tmp").unwrap());
    fs::write(folder.path().join("note"), "seen").unwrap();
    let script = "cat note && touch /var/tmp/new";
    let mut command = home.sandboxctl(&["exec", "--here", "--", "sh", "-c", script]);
    assert_eq!(command.current_dir(&folder).run().ok(), "seen");
}

/// Runs `sandboxctl exec` in a mount namespace of its own, where `project/app/my data` is a mount with a `note`, and
/// `project/app/open` is a file mounted from that. Prints those two as the host has them afterwards.
fn with_inner_mounts(home: &Home, options: &[&str], script: &str) -> String {
    home.folder("project/app/my data");
    // Root's engine must map the owners, which a tmpfs cannot do before Linux 6.3.
    let source = if is_root() { format!("--bind {}", home.folder("inner")) } else { "-t tmpfs none".into() };
    let stage = format!(
        r#"mount {source} 'app/my data' && echo -n inner >'app/my data/note' &&
        echo -n file >'app/my data/file' && mount --bind 'app/my data/file' app/open &&
        "$@" && echo -n '|' && cat 'app/my data/note' app/open"#
    );
    home.after_mounting(&stage)
        .arg(places::program("sandboxctl"))
        .arg("exec")
        .args(options)
        .args(["--", "bash", "-ec", script])
        .run()
        .ok()
}

#[test]
fn here_shows_the_mounts_inside_and_discards_writes_to_them() {
    let home = project();
    home.script("project/tool", "#!/bin/sh\necho -n tool");
    std::os::unix::fs::symlink("keys/a", home.path("project/link")).unwrap();
    let script =
        "for file in app/my*/note app/open open keys/a new; do echo -n + >>\"$file\"; cat \"$file\"; done
        ./tool; cat link; rm open; [[ ! -s app/.env ]]";
    let options = ["--policy", &files(&home, "hide = ['@/app/.env']"), "--here"];
    assert_eq!(with_inner_mounts(&home, &options, script), "inner+file+open+secret++toolsecret+|innerfile");
    assert_eq!([home.read("project/open"), home.read("project/keys/a")], ["open", "secret"]);
    assert!(!fs::exists(home.path("project/new")).unwrap());
}

#[test]
fn a_hidden_folder_hides_the_mounts_inside_it() {
    let home = project();
    let options = ["--policy", &files(&home, "hide = ['@/app']"), "--here"];
    assert_eq!(with_inner_mounts(&home, &options, "ls -A app; cat open"), "open|innerfile");
}

#[test]
fn here_with_write_shows_the_mounts_inside_and_keeps_writes() {
    let home = project();
    let script = "cat app/my*/note app/open; echo -n + >>open";
    assert_eq!(with_inner_mounts(&home, &["--here", "--write"], script), "innerfile|innerfile");
    assert_eq!(home.read("project/open"), "open+");
}
