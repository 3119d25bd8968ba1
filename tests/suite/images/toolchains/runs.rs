//! Runs on a read-only image.

use tar::EntryType;

use super::*;
use crate::packages::Registry;

/// Debian 13's. A file that only the image has shows whose it is, where the host has the same.
const VERSION: &str = "3.13";
const WHICH: &str =
    "import os, sys; ['%d.%d' % sys.version_info[:2], os.path.exists('/etc/apt/apt.conf.d/99sandboxd')]";

#[test]
fn a_run_has_every_wall_and_the_images_python_on_each_kind_of_start() {
    let home = with_debian().env("SANDBOXD_TEST_START", "its own");
    for start in Start::ALL {
        home.config("");
        check_walls(&home, start, ON_DEBIAN, |run| assert_eq!(run.python(WHICH), json!([VERSION, true])));
    }
    // The image lacks this view's place, so its /etc is rebuilt, for the template too.
    home.config("");
    home.start_as(Start::Forked, &format!("{ON_DEBIAN}\nfilesystem.read = ['/etc/ssl/openssl.cnf']"));
    assert_eq!(Started::on(Start::Forked, &home, home.daemon()).python(WHICH), json!([VERSION, true]));
    // The host's runs load bytecode from there, so an image's Python must not have written any.
    let cache = home.state().join("cache");
    let find =
        [cache.to_str().unwrap(), "-path", "*/__pycache__/*", "-o", "-name", "*.pyc", "-printf", "own\n"];
    assert_has(&home.command("find").args(find).run().ok(), "own");
    assert_eq!(home.command("find").args(&find[..3]).run().ok(), "");
}

#[test]
fn every_tool_session_and_install_works() {
    let registry =
        Registry::within(with_debian(), "wheel('alpha', '1.0'); wheel('beta', '2.0'); wheel('gamma', '3.0')");
    let home = &registry.home;
    let mut client = home.mcp_under(&format!("extends = 'standard'\n{ON_DEBIAN}"));
    let described = client.tools().into_iter().find(|tool| tool["name"] == "run_python").unwrap();
    assert_has(&described["description"], &format!("python {VERSION}"));

    let mut call = |tool: &str, arguments: Value| succeeded(client.call(tool, arguments));
    call("write_file", json!({ "path": "a.txt", "content": "kept" }));
    let script = "cat a.txt; grep -o 'Linux 13' /etc/os-release; whoami; touch /var/tmp/a ~/a; ls /mnt/data/";
    assert_eq!(call("shell", json!({ "command": script }))["stdout"], "keptLinux 13\nsandbox\na.txt\n");
    let code = "Deno.readTextFileSync('/etc/debian_version').slice(0, 2)";
    assert_eq!(call("run_typescript", json!({ "code": code }))["result"], "13");
    assert_eq!(
        call("execute_code", json!({ "language": "python", "code": "print(6 * 7)" }))["stdout"],
        "42\n"
    );

    let code = "open my $file, '/etc/debian_version'; print int(<$file>)";
    assert_eq!(call("execute_code", json!({ "language": "perl", "code": code }))["stdout"], "13");

    let imported = call("run_python", json!({ "code": "import alpha; alpha.__file__" }));
    assert_has(&imported["result"], &format!("/python{VERSION}/site-packages/alpha"));
    let late = "pip install -q gamma && python3 -c 'import gamma; print(gamma.VERSION)'";
    assert_has(&call("shell", json!({ "command": late }))["stdout"], "3.0\n");

    call("run_python", json!({ "code": "x = 6", "session": "s" }));
    call("install_package", json!({ "package_manager": "pip", "package": "beta", "session": "s" }));
    let sum = call("run_python", json!({ "code": "import beta; [x, beta.VERSION]", "session": "s" }));
    assert_eq!(sum["result"], json!([6, "2.0"]));
    assert_has(&call("read_file", json!({ "path": "/etc/os-release", "session": "s" })), "trixie");

    let cases = json!([{ "stdin": "", "expected": "13" }, { "stdin": "", "expected": "12" }]);
    let graded = client.call("execute_code", json!({ "language": "perl", "code": code, "cases": cases }));
    assert_eq!([&graded["cases"][0]["verdict"], &graded["cases"][1]["verdict"]], ["ok", "wrong"]);
    // The host has a C compiler.
    let lacking = client.call("execute_code", json!({ "language": "c", "code": "int main() {}" }));
    assert_has(&lacking["error"], "image `debian`");

    // The image has no pip of its own to use the network with.
    let networked = format!("{ON_DEBIAN}\npackages.install = true\nnetwork.allow = ['mirror.test']");
    assert_has(&succeeded(home.bash_under(&networked, late))["stdout"], "3.0\n");

    // The same workspace on the host's Python gets the same packages.
    let on_host = registry.once(&[], "python", "import alpha, beta; beta.VERSION");
    assert_eq!(succeeded(on_host)["result"], "2.0");
}

#[test]
fn it_has_its_variables_and_views_and_nothing_of_the_hosts_system() {
    let home = Home::new();
    let own = tar()
        .entry(EntryType::Regular, "opt/app/bin/hello", 0o755, "", b"#!/bin/sh\necho $GREETING $MODE $HOME")
        .file("home/ada/notes", "notes\n")
        .symlink("opt/app/bin/python3", "/usr/bin/python3")
        .file("opt/app/pyvenv.cfg", "home = /usr/bin\n")
        .file(&format!("opt/app/lib/python{VERSION}/site-packages/baked.py"), "N = 7")
        .file("tmp/old", "")
        .symlink("escape", &home.write("canary", "secret"));
    let env = ["PATH=/opt/app/bin:/usr/bin", "GREETING=hello there", "MODE=image", "HOME=/root"];
    let base = std::fs::read(debian_tar()).unwrap();
    import(&home, "app", &OciImage::new(&env).layer(&base, <[u8]>::to_vec).layer(&own.end(), gzip).layout())
        .ok();

    let script =
        "hello; cat /home/ada/notes; ls -A /tmp; cat /escape /usr/bin/gcc 2>&1 | grep -c 'No such file'";
    let printed = home.bash(&["--image", "app", "--env", "MODE=own"], script).ok();
    assert_eq!(printed, "hello there own /home/sandbox\nnotes\n2\n");

    assert_eq!(home.probe(&["--image", "app"], "import baked; baked.N"), 7);

    let data = home.write("data/numbers", "1\n");
    home.write("project/main.py", "print(open('/opt/app/data/numbers').read(), end='')");
    let mounts = [format!("{}:/opt/app/data", home.path("data")), format!("{data}:/etc/app/numbers")];
    let options =
        ["--image", "app", "--here", "--policy", "dev", "--mount", &mounts[0], "--mount", &mounts[1]];
    let printed = home.bash(&options, "python3 main.py; cat /etc/app/numbers; hello; whoami").ok();
    assert_eq!(printed, "1\n1\nhello there image /home/sandbox\nsandbox\n");

    let missing = home
        .ctl(&["exec", "--image", "app", "--explain", "--", "gcc"])
        .fails(127, "the image does not have it");
    assert!(!missing.stderr.contains("--mount /usr"), "{}", missing.stderr);
    for path in ["/usr/bin/new", "/opt/app/new", "/etc/new", "/srv/new"] {
        let hint = only_denial(&home.bash_under("image = 'app'", &format!("touch {path}")), "file", path);
        assert_has(&hint, "filesystem.root = \"writable\"");
    }
}

#[test]
fn its_files_outlast_its_name_while_a_session_uses_them() {
    let home = with_debian();
    home.start_as(Start::Forked, ON_DEBIAN);
    let mut daemon = home.daemon();
    let mut client = daemon.client();
    client.python("1");
    let mut reader = home
        .sandboxctl(&["exec", "--session", "s", "--", "sh", "-c", "echo up; read a; ls /etc/apt"])
        .start();
    reader.await_stdout("up");
    home.ctl(&["image", "rm", "debian"]).fails(1, "the image `debian` is in use by a session");
    home.ctl(&["image", "rm", "--force", "debian"]).ok();
    assert_has(
        &client.call("run_python", json!({ "code": "1" }))["error"],
        "there is no image named `debian`",
    );
    reader.write("\n");
    assert_has(&reader.wait().ok(), "apt.conf.d");

    home.ctl(&["image", "import", &debian_tar(), "debian"]).ok();
    let next = succeeded(client.call("shell", json!({ "command": "true", "session": "s" })));
    assert_has(&next["notice"], "its image was replaced");
    eventually("the old files are gone", || stored(&home).len() == 1);

    home.ctl(&["image", "rm", "--force", "debian"]).ok();
    assert_eq!(stored(&home).len(), 1);
    daemon.process.signal(nix::sys::signal::Signal::SIGTERM);
    assert_eq!(daemon.complaints(), [""; 0]);
    daemon.process.wait().ok();
    assert_eq!(stored(&home), [""; 0]);
}
