//! `root = "writable"`.

use std::os::unix::fs::MetadataExt;

use super::*;

const WRITABLE: &str = "image = 'debian'\nfilesystem.root = 'writable'";

/// Builds a package that needs root in the usual ways, and serves it as a flat repository.
const MIRROR: &str = r#"set -e
mkdir -p package/DEBIAN package/usr/bin package/var/lib/greet site
printf '#!/bin/sh\necho hello\n' >package/usr/bin/greet
chmod 4755 package/usr/bin/greet
chmod 2775 package/var/lib/greet
printf 'Package: greet\nVersion: 1\nArchitecture: all\nMaintainer: A <a@example.test>\nDescription: greets\n' >package/DEBIAN/control
cat >package/DEBIAN/postinst <<'END'
#!/bin/sh -e
chown daemon:daemon /var/lib/greet
setpriv --reuid=1 --regid=1 --clear-groups touch /var/lib/greet/made
END
chmod 755 package/DEBIAN package/DEBIAN/postinst
dpkg-deb --root-owner-group --build package site/greet.deb >&2
cd site
{ cat ../package/DEBIAN/control; echo "Filename: ./greet.deb
Size: $(stat -c %s greet.deb)
SHA256: $(sha256sum greet.deb | cut -d' ' -f1)"; } >Packages
exec /usr/bin/python3 -u -m http.server --bind 127.0.0.1 0"#;

fn checksum(home: &Home) -> String {
    let script = "find . -printf '%p %y %m %s %T@\\n' | sort | cksum";
    home.command("sh").args(["-c", script]).current_dir(&stored(home)[0]).run().ok()
}

#[test]
fn apt_installs_in_one_session_and_changes_nothing_else() {
    let home = with_debian();
    let mirror = home.command("bash").args(["-c", MIRROR]).start();
    mirror.await_stdout("/) ...");
    let port = mirror.stdout().split(' ').nth(5).unwrap().to_owned();
    let network = format!(
        "network = {{ allow = ['mirror.test:{port}'], allow_private = ['127.0.0.1'], hosts = {{ 'mirror.test' = '127.0.0.1' }} }}"
    );
    let before = checksum(&home);
    home.start_as(Start::Cold, &format!("{WRITABLE}\n{network}"));
    let daemon = home.daemon();
    let mut client = daemon.client();
    let mut shell = |session: &str, command: &str| {
        succeeded(client.call("shell", json!({ "command": command, "session": session })))["stdout"].take()
    };
    let install = format!(
        "rm -f /etc/apt/sources.list.d/*; echo 'deb [trusted=yes] http://mirror.test:{port}/ ./' >/etc/apt/sources.list
        apt-get update && apt-get install -y greet"
    );
    assert_has(&shell("a", &install), "Setting up greet (1)");
    let look = "greet; whoami; stat -c '%a %U' /usr/bin/greet /var/lib/greet; ls /var/lib/greet; grep CapEff /proc/self/status";
    assert_eq!(shell("a", look), "hello\nroot\n755 root\n775 root\nmade\nCapEff:\t0000000000000000\n");
    assert_eq!(shell("b", "command -v greet; grep -c mirror.test /etc/apt/sources.list; true"), "0\n");

    shell("a", "apt-get purge -y greet; rm -r /usr/share/perl5; echo >>/etc/passwd; mkdir /opt/a /srv/b");
    shell(
        "a",
        "python3 -c 'import os; os.rename(\"/etc/apt\", \"/etc/moved\")'; test -d /etc/moved/apt.conf.d",
    );
    assert_eq!(checksum(&home), before);

    let keep = r#""$0" exec --session a -- tar -C / -c --exclude=./{proc,sys,dev,sandbox,workspace,code,tmp} . |
        "$0" image import - kept"#;
    home.command("bash").args(["-c", keep]).arg(places::program("sandboxctl")).run().ok();
    assert_eq!(home.bash(&["--image", "kept"], "ls /opt; python3 -c 'print(1)'").ok(), "a\n1\n");
}

#[test]
fn uid_0_has_the_walls_of_any_run() {
    let home = with_debian().env("SANDBOXD_TEST_START", "its own");
    let shown = home.write("shown/file", "public");
    let policy = format!(
        "{WRITABLE}\nfilesystem.workspace = 'persistent'\nfilesystem.read = ['{}']\nlimits.disk = '16MiB'",
        home.path("shown")
    );
    for start in [Start::Cold, Start::Parked] {
        home.config("");
        check_walls(&home, start, &policy, |run| {
            let seen = run.probe(&format!(
                "import os
def write(path, size=1):
    with open(path, 'wb') as file: file.write(bytes(size))
was_there = os.path.exists('/usr/own')
write('program'); os.chmod('program', 0o6755); os.chown('program', 5, 5)
[os.getuid(), was_there, attempt(write, '/usr/own'), attempt(write, '{shown}'), attempt(os.chmod, '{shown}', 0o4777),
    attempt(write, '/sandbox/lib/runner.py'), attempt(os.mkdir, '/new'), attempt(os.open, '/proc/self/comm', os.O_WRONLY),
    attempt(os.mknod, '/usr/null', 0o20666, os.makedev(1, 3)), attempt(os.open, 'other', os.O_CREAT, 0o4755),
    attempt(os.chmod, '/proc/self/cwd/program', 0o4777), attempt(write, '/usr/a', 10 << 20), attempt(write, '/var/b', 10 << 20)]"
            ));
            let expected =
                "ok EROFS EROFS EROFS EROFS EACCES EACCES EPERM ELOOP ok ENOSPC".split(' ').map(Value::from);
            assert_eq!(seen, Value::from_iter([0.into(), false.into()].into_iter().chain(expected)));
        });
        let program = std::fs::metadata(home.workspace("default").join("program")).unwrap();
        assert_eq!(program.mode() & 0o7777, 0o755);
        assert!(![0, 5].contains(&program.uid()));
    }
}
