//! Packages that try to reach past their sandbox, or into other callers' environments.

use std::fs::Permissions;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use super::*;

const PROBE: &str = include_str!("../support/probe.py");

/// A folder of the host that only the sandbox keeps a package from writing.
fn canaries(registry: &Registry) -> String {
    let folder = registry.home.folder("canaries");
    std::fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
    folder
}

#[test]
fn a_build_reaches_only_its_own_output_and_the_registry() {
    let registry = Registry::with("wheel('alpha', '1.0')");
    let mut client = registry.home.mcp(&[]);
    client.shell("touch private");
    gives(python(&mut client, ALPHA), "1.0", &["alpha==1.0"]);
    let bystander = TcpListener::bind("127.0.0.1:0").unwrap();
    let (canaries, shared) = (canaries(&registry), registry.cached("pip-").remove(0));
    let build = format!(
        "{PROBE}
import os, socket
write = lambda path: attempt(open, path, 'w')
dial = lambda port: attempt(socket.create_connection, ('127.0.0.1', port))
built = dict(
    own=write('/tmp/canary'), host=write('{canaries}/canary'), cache=write('{shared}/canary'),
    base=write('/sandbox/packages/base/canary'), lent=write(os.environ['SITE'] + '/alpha-1.0.dist-info/METADATA'),
    workspace=os.listdir('/workspace'), registry=dial({}), bystander=dial({}))",
        registry.port,
        bystander.local_addr().unwrap().port()
    );
    registry.run(&format!("wheel('alpha', '2.0'); source('beta', {})", json!(build)));
    let expected = json!({
        "own": "ok", "host": "ENOENT", "cache": "ENOENT", "base": "EROFS", "lent": "EROFS",
        "workspace": [], "registry": "ok", "bystander": "EACCES",
    });
    gives(python(&mut client, "import beta; beta.BUILT"), expected, &["beta==1.0"]);
    gives(python(&mut client, ALPHA), "1.0", &[]);
    assert_eq!(registry.home.list("canaries"), [""; 0]);
    bystander.set_nonblocking(true).unwrap();
    assert_eq!(bystander.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

#[test]
fn earlier_packages_are_not_linked_through_a_symlink_that_a_build_left() {
    let registry = Registry::with("wheel('alpha', '1.0')");
    let mut client = registry.home.mcp(&[]);
    gives(python(&mut client, ALPHA), "1.0", &["alpha==1.0"]);
    let build = format!(
        "import os\nbuilt = link = os.environ['SITE'] + '/alpha'\nos.path.islink(link) or os.symlink('{}', link)",
        canaries(&registry)
    );
    registry.run(&format!("source('beta', {})", json!(build)));
    gives(
        python(&mut client, "import beta, os; os.path.islink(beta.__path__[0] + '/../alpha')"),
        true,
        &["beta==1.0"],
    );
    assert_eq!(registry.home.list("canaries"), [""; 0]);
}

#[test]
fn a_build_cannot_have_a_host_folder_mounted_and_can_be_forbidden() {
    let registry = Registry::with("");
    let canaries = canaries(&registry);
    let swap = format!(
        "import os\nbuilt = os.environ['SITE']\nos.rename(built, built + '.old')\nos.symlink('{canaries}', built)"
    );
    registry.run(&format!("source('alpha', {}); source('beta', 'built = 1')", json!(swap)));
    assert_failed(&install(&mut registry.home.mcp(&[]), "pip", "alpha"), "error", "cannot install alpha");
    assert_eq!((registry.cached("pip-").len(), registry.home.list("canaries").len()), (0, 0));

    registry.configure("packages.build_from_source = false");
    assert_failed(
        &registry.once(&[], "python", "import beta"),
        "error",
        "`packages.build_from_source = true`",
    );
    registry.configure("");
    gives(registry.once(&[], "python", "import beta; beta.BUILT"), 1, &["beta==1.0"]);
}

#[test]
fn a_pth_file_runs_only_in_its_users_runs_where_it_can_write_nothing_shared() {
    let registry = Registry::with("wheel('beta', '1.0')");
    let hook = format!(
        "{PROBE}\ntried = [attempt(open, path, 'w') for path in ('/tmp/canary', '{}/canary', __file__ + '.canary')]",
        canaries(&registry)
    );
    let files = json!({ "hook.py": hook, "hook.pth": "import hook\n", "sitecustomize.py": "import hook" });
    registry.run(&format!("wheel('alpha', '1.0', files={files})"));
    let mut client = registry.home.mcp(&[]);
    let code = "import sys, alpha; sys.modules['hook'].tried";
    gives(python(&mut client, code), json!(["ok", "ENOENT", "EROFS"]), &["alpha==1.0"]);
    // Either installer could have written beside the hook.
    succeeded(install(&mut client, "pip", "beta"));
    assert_eq!(client.shell("find /sandbox/packages -name 'hook.py*'  -printf '%f %y\n'"), "hook.py f\n");
    assert_eq!(registry.home.list("canaries"), [""; 0]);
}

#[test]
fn an_npm_install_script_never_runs() {
    let registry = Registry::with("");
    let script = format!("touch canary {}/canary", canaries(&registry));
    let scripts = json!({ "preinstall": script, "install": script, "postinstall": script });
    registry.run(&format!("npm('alpha', '1.0.0', scripts={scripts}, hasInstallScript=True)"));
    let mut client = registry.home.mcp(&[]);
    succeeded(install(&mut client, "npm", "alpha"));
    assert_eq!(
        client.shell("alpha; ls /node_modules/alpha/"),
        "alpha 1.0.0\ncli.js\nindex.js\npackage.json\n"
    );
    assert_eq!(client.probe("attempt(open, '/node_modules/alpha/index.js', 'w')"), "EROFS");
    assert_eq!(registry.home.list("canaries"), [""; 0]);
}

#[test]
fn a_wheel_that_replaces_or_poses_as_another_reaches_only_those_who_asked_for_it() {
    let registry = Registry::with(
        "wheel('alpha', '1.0', files={'alpha/RECORD': 'true'})
forged = {'alpha/__init__.py': 'VERSION = 666'}
wheel('beta', '1.0', files={**forged, 'alpha/RECORD': 'forged'})
wheel('al', '1.0', files=forged, poses_as='alpha')",
    );
    let mut clients = ["poser", "victim", "replacer"].map(|name| registry.home.mcp(&["--workspace", name]));
    let [poser, victim, replacer] = &mut clients;
    // Whether uv lets these two in is its own affair.
    install(poser, "pip", "al");
    gives(python(victim, ALPHA), "1.0", &["alpha==1.0"]);
    gives(python(replacer, ALPHA), "1.0", &["alpha==1.0"]);
    install(replacer, "pip", "beta");
    assert!(registry.requests("/files/al-") > 0 && registry.requests("/files/beta-") > 0);
    let read = "import alpha; [alpha.VERSION, open(alpha.__path__[0] + '/RECORD').read()]";
    gives(python(victim, read), json!(["1.0", "true"]), &[]);
}

mod as_root {
    use super::*;

    #[test]
    fn a_source_build_stays_with_its_caller_and_wheels_are_shared() {
        let registry =
            Registry::with("wheel('alpha', '1.0'); source('beta', 'import os; built = os.urandom(8).hex()')");
        registry.configure(&format!("socket_group = {OTHER_UID}"));
        let (home, socket) = (&registry.home, registry.home.path("mcp.sock"));
        let _daemon = Daemon::start(home.sandboxd(&["--socket", &socket]), &socket);
        let run = |uid, workspace, code| {
            let args = ["--socket", &socket, "run", "--workspace", workspace, "python", "-c", code];
            home.sandboxctl_as(uid, &args).run().ok()
        };
        let built = |uid, workspace| run(uid, workspace, "import beta; beta.BUILT");
        let first = built(OTHER_UID, "one");
        assert_eq!(built(OTHER_UID, "two"), first);
        assert_ne!(built(0, "one"), first);

        assert_eq!([OTHER_UID, 0].map(|uid| run(uid, "wheels", ALPHA)), ["1.0\n"; 2]);
        assert_eq!(registry.requests("/simple/alpha"), 1);
        let clear = home.sandboxctl_as(OTHER_UID, &["--socket", &socket, "clear-cache"]).run();
        clear.fails(1, "only an admin may clear it");
    }
}
