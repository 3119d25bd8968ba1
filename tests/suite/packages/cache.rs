//! The shared cache: crowds, crashes, a registry that is gone, and trimming.

use std::path::Path;

use nix::sys::signal::Signal;

use super::*;

#[test]
fn first_calls_at_once_share_one_install_even_across_engines() {
    let registry = Registry::with("wheel('alpha', '1.0'); flowing.clear()");
    let mut clients = [(); 2].map(|()| registry.home.mcp(&[]));
    let calls = [(0, "a"), (0, "a"), (0, "b"), (1, "a"), (1, "c")].map(|(client, workspace)| {
        (client, clients[client].begin("run_python", json!({ "code": ALPHA, "workspace": workspace })))
    });
    eventually("one is downloading", || registry.requests("/files/") > 0);
    registry.run("flowing.set()");
    for (client, id) in calls {
        assert_eq!(succeeded(clients[client].finish(id))["result"], "1.0");
    }
    assert_eq!((registry.requests("/simple/alpha"), registry.cached("pip-").len()), (1, 1));
}

#[test]
fn an_engine_killed_in_the_middle_of_an_install_leaves_nothing_in_the_way() {
    let registry = Registry::with("wheel('alpha', '1.0'); flowing.clear()");
    let mut daemon = registry.home.daemon();
    let mut client = daemon.client();
    client.begin("run_python", json!({ "code": ALPHA }));
    eventually("it is downloading", || registry.requests("/files/") > 0);
    let helpers = descendants_of(daemon.process.pid());
    daemon.process.signal(Signal::SIGKILL);
    daemon.process.wait();
    eventually("the installer is gone", || !helpers.iter().copied().any(is_alive));
    assert_eq!((registry.cached(".staging-").len(), registry.cached("pip-").len()), (1, 0));

    registry.run("flowing.set()");
    gives(registry.once(&["--local"], "python", ALPHA), "1.0", &["alpha==1.0"]);
    assert_eq!(registry.cached(".staging-"), [""; 0]);
}

#[test]
fn an_install_has_its_own_timeout() {
    let registry = Registry::with("wheel('alpha', '1.0'); flowing.clear()");
    let mut patient = registry.home.mcp(&[]);
    registry.configure("packages.timeout = '1s'");
    let result = install(&mut registry.home.mcp(&[]), "pip", "alpha");
    assert_failed(&result, "error", "cannot install alpha: the installer timed out after 1s");
    assert_has(&result["stderr"], "hint: raise `packages.timeout` in the config");
    registry.run("flowing.set()");
    gives(python(&mut patient, ALPHA), "1.0", &["alpha==1.0"]);
}

#[test]
fn what_a_power_cut_may_have_torn_is_made_again() {
    let registry = Registry::with("wheel('alpha', '1.0')");
    gives(registry.once(&[], "python", ALPHA), "1.0", &["alpha==1.0"]);
    let mark = format!("{}/unsynced", registry.cached("pip-")[0]);
    assert!(!Path::new(&mark).exists());
    let this_boot = registry.home.read("/proc/sys/kernel/random/boot_id");
    for (boot, installs) in [(&*this_boot, 1), ("an earlier boot", 2)] {
        registry.home.write(&mark, boot);
        gives(registry.once(&[], "python", ALPHA), "1.0", &[]);
        assert_eq!(registry.requests("/simple/alpha"), installs);
    }
}

#[test]
fn a_filled_cache_needs_no_registry() {
    let registry = Registry::with("wheel('alpha', '1.0')");
    gives(registry.once(&[], "python", ALPHA), "1.0", &["alpha==1.0"]);
    registry.stop();
    registry.home.ctl(&["clear-cache", "--language", "js"]).ok();
    gives(registry.once(&[], "python", ALPHA), "1.0", &[]);
    gives(registry.once(&["--workspace", "new"], "python", ALPHA), "1.0", &["alpha==1.0"]);
}

#[test]
fn trimming_spares_what_is_in_use_and_changes_no_workspaces_versions() {
    let registry = Registry::with("for name in 'alpha', 'beta', 'gamma': wheel(name, '1.0')");
    registry.configure("packages.cache_size = '1KiB'");
    let mut session = registry.home.mcp(&["--workspace", "held"]);
    let held = json!({ "code": "import beta; beta.VERSION", "session": "s" });
    gives(session.call("run_python", held.clone()), "1.0", &["beta==1.0"]);
    gives(registry.once(&[], "python", ALPHA), "1.0", &["alpha==1.0"]);
    gives(registry.once(&["--workspace", "last"], "python", "import gamma; 1"), 1, &["gamma==1.0"]);
    assert_eq!(registry.cached("pip-").len(), 2);
    gives(session.call("run_python", held), "1.0", &[]);

    registry.run("wheel('alpha', '2.0')");
    gives(registry.once(&[], "python", ALPHA), "1.0", &[]);
    assert_eq!(["/simple/alpha", "/simple/beta"].map(|path| registry.requests(path)), [2, 1]);
    gives(registry.once(&[], "python", &format!("import gamma; {ALPHA}")), "1.0", &["gamma==1.0"]);
}

#[test]
fn clearing_the_cache_gives_new_workspaces_new_versions() {
    let registry = Registry::with("wheel('alpha', '1.0')");
    gives(registry.once(&[], "python", ALPHA), "1.0", &["alpha==1.0"]);
    registry.run("wheel('alpha', '2.0')");
    gives(registry.once(&["--clear-cache", "--workspace", "new"], "python", ALPHA), "2.0", &["alpha==2.0"]);
    gives(registry.once(&[], "python", ALPHA), "1.0", &[]);

    let mut session = registry.home.mcp(&[]);
    succeeded(session.call("run_python", json!({ "code": ALPHA, "session": "s" })));
    let clear = |language| registry.home.ctl(&["clear-cache", "--language", language]).ok();
    assert_eq!(clear("go"), "removed 0 cached environments, and kept 0 that are in use\n");
    assert_eq!(clear("all"), "removed 1 cached environments, and kept 1 that are in use\n");
}

#[test]
fn a_workspace_whose_packages_cannot_be_restored_still_runs_other_code() {
    let registry = Registry::with("wheel('alpha', '1.0')");
    gives(registry.once(&[], "python", ALPHA), "1.0", &["alpha==1.0"]);
    registry.home.ctl(&["clear-cache"]).ok();
    registry.run("up.clear()");
    let mut client = registry.home.mcp(&[]);
    let notice = "this call ran without some of its packages: cannot install alpha";
    assert_has(&succeeded(python(&mut client, "1"))["notice"], notice);
    let asked = registry.requests("");
    assert_has(&succeeded(client.call("shell", json!({ "command": "true" })))["notice"], notice);
    assert_eq!(registry.requests(""), asked);

    assert_failed(&python(&mut client, ALPHA), "error", "No module named 'alpha'\n\ncannot install alpha");
    registry.run("up.set()");
    gives(python(&mut client, ALPHA), "1.0", &[]);
}

#[test]
fn only_install_package_replaces_a_version_that_was_withdrawn() {
    let registry = Registry::with("wheel('alpha', '1.0')");
    gives(registry.once(&[], "python", ALPHA), "1.0", &["alpha==1.0"]);
    registry.home.ctl(&["clear-cache"]).ok();
    registry.run("listings.clear(); wheel('alpha', '2.0')");
    let mut client = registry.home.mcp(&[]);
    assert_failed(&python(&mut client, ALPHA), "error", "cannot install alpha");
    assert_eq!(install(&mut client, "pip", "alpha")["installed"], json!(["alpha==2.0"]));
    gives(python(&mut client, ALPHA), "2.0", &[]);
}

mod as_root {
    use super::*;

    #[test]
    fn one_callers_installs_do_not_push_anothers_packages_out() {
        let registry = Registry::with(
            "wheel('alpha', '1.0')
for name in 'big1', 'big2', 'big3': wheel(name, '1.0', files={f'{name}/data': 'x' * 1_500_000})",
        );
        registry
            .configure(&format!("socket_group = {OTHER_UID}\npackages.cache_size = '2MiB'\nmax_parked = 0"));
        let (home, socket) = (&registry.home, registry.home.path("mcp.sock"));
        let _daemon = Daemon::start(home.sandboxd(&["--socket", &socket]), &socket);
        let run = |uid, workspace: &str, code: &str| {
            let args = ["--socket", &socket, "run", "--workspace", workspace, "python", "-c", code];
            home.sandboxctl_as(uid, &args).run().ok()
        };
        assert_eq!(run(OTHER_UID, "small", ALPHA), "1.0\n");
        for name in ["big1", "big2", "big3"] {
            run(0, name, &format!("import {name}"));
        }
        eventually("the cache is trimmed", || registry.cached("pip-").len() <= 2);
        registry.run("up.clear()");
        assert_eq!(run(OTHER_UID, "small", ALPHA), "1.0\n");
    }
}
