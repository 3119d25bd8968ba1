//! Finding the runtimes, and what `sandboxctl setup` and `doctor` try of them.

mod trials;
mod venvs;
mod versions;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use crate::doctor::check;
use crate::packages::Registry;
use crate::support::*;

const SYSTEM_PYTHON: &str = "/usr/bin/python3";
const NO_GO: &str = "runtimes.go = '/no/such/go'";

/// A home whose `PATH` is its own `bin`, and nothing else.
fn bare_home() -> Home {
    let home = Home::empty();
    let bin = home.folder("bin");
    home.env("PATH", bin)
}

/// A home whose `PATH` has only these programs, and which has no Go, since its library takes a minute to build.
fn registry_with(programs: &[(&str, &str)]) -> Registry {
    let home = bare_home();
    for (name, program) in programs {
        symlink(program, home.path(&format!("bin/{name}"))).unwrap();
    }
    let registry = Registry::within(home, "wheel('alpha', '1.0'); wheel('six', '1.0'); npm('ms', '1.0.0')");
    registry.configure(NO_GO);
    registry
}

/// Installs a copy of the system's Python in `prefix`, as pyenv and conda do, and returns its program.
fn install_python(home: &Home, prefix: &str) -> String {
    let real = fs::canonicalize(SYSTEM_PYTHON).unwrap();
    let name = real.file_name().unwrap().to_str().unwrap();
    let (bin, lib) = (home.folder(&format!("{prefix}/bin")), home.folder(&format!("{prefix}/lib")));
    for (from, to) in [(real.clone(), &bin), (Path::new("/usr/lib").join(name), &lib)] {
        home.command("/bin/cp").arg("-RL").arg("--preserve=timestamps").arg(from).arg(to).run().ok();
    }
    format!("{bin}/{name}")
}

#[test]
fn a_python_behind_a_shim_a_symlink_or_a_venv_shows_only_itself() {
    let mut home = bare_home();
    let python = install_python(&home, ".pyenv/versions/3");
    let canary = home.write(".pyenv/versions/3/canary", "secret");
    let before = home.command("/usr/bin/find").arg(home.path(".pyenv")).run().ok();
    home.script("shims/python3", &format!("#!/bin/sh\nexec {python} \"$@\""));
    symlink(&python, Path::new(&home.folder("links")).join("python3")).unwrap();
    for (venv, how) in [("linked", "--symlinks"), ("copied", "--copies")] {
        home.command(&python).args(["-B", "-m", "venv", "--without-pip", how, &home.path(venv)]).run().ok();
    }
    for folder in ["shims", "links", "linked/bin", "copied/bin"] {
        let path = home.path(folder);
        home = home.env("PATH", path);
        let seen =
            home.probe(&[], &format!("import sqlite3, ssl, sys\n[sys.prefix, attempt(open, '{canary}')]"));
        assert_eq!(seen, json!([home.path(".pyenv/versions/3"), "ENOENT"]), "{folder}");
    }
    assert_eq!(home.command("/usr/bin/find").arg(home.path(".pyenv")).run().ok(), before);
}

fn real_deno() -> PathBuf {
    Home::new().status()["runtimes"]["deno"]["path"].as_str().unwrap().into()
}

#[test]
fn a_missing_runtime_disables_only_its_language_until_it_is_added() {
    let home = bare_home();
    symlink(SYSTEM_PYTHON, home.path("bin/python3")).unwrap();
    let daemon = home.daemon();
    let mut client = daemon.client();
    assert_has(&client.tools()[1]["description"], "deno, NOT INSTALLED");
    let result = client.call("run_javascript", json!({ "code": "1" }));
    assert_failed(&result, "setup_failed", "deno is not installed");
    assert_has(&result["error"], "run `sandboxctl setup`");
    assert_eq!((client.python("1"), client.shell("echo 1")), (json!(1), "1\n".into()));

    symlink(real_deno(), home.path("bin/deno")).unwrap();
    assert_eq!(client.call("run_javascript", json!({ "code": "1" }))["result"], 1);
}

#[test]
fn the_config_comes_before_the_path() {
    let home = Home::new();
    home.config("[runtimes]\npython = '/no/such/python'");
    home.ctl(&["run", "python", "-c", "1"])
        .fails(125, "/no/such/python does not exist")
        .fails(125, "`runtimes.python`");
    home.config(&format!("[runtimes]\npython = '{SYSTEM_PYTHON}'"));
    assert_eq!(home.ctl(&["run", "python", "-c", "import sys; sys.prefix"]).ok(), "/usr\n");
}

#[test]
fn setup_without_a_package_manager_names_one() {
    bare_home().ctl(&["setup"]).fails(1, "found neither pip nor uv").fails(1, "python3-pip");
}

mod online {
    use super::*;

    #[test]
    fn setup_installs_uv_and_deno_once_in_place_of_those_that_are_too_old() {
        let home = bare_home().online();
        symlink(SYSTEM_PYTHON, home.path("bin/python3")).unwrap();
        for program in ["uv", "deno"] {
            symlink(
                places::installed(&format!("too-old/bin/{program}")),
                home.path(&format!("bin/{program}")),
            )
            .unwrap();
        }
        home.config(NO_GO);
        let _daemon = home.daemon();
        let first = home.ctl(&["setup"]).exits(0);
        for program in ["uv", "deno"] {
            assert_has(&first.stderr, &format!("bin/{program} is too old"));
            assert_has(&first.stderr, &format!("installing {program}"));
            assert_has(&first.stdout, &format!("installed {}/runtimes/{program}\n", home.state().display()));
        }
        for part in ["go is not usable", "installed six==", "installed ms@"] {
            assert_has(&first.stdout, part);
        }
        assert_eq!(home.ctl(&["run", "ts", "-c", "6 * 7"]).ok(), "42\n");
        assert_eq!(home.ctl(&["setup"]).exits(0).stderr, "");
    }
}
