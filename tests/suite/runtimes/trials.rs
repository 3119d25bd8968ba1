//! The calls and installs that `doctor` and `setup` make.

use super::*;

fn registry() -> Registry {
    let registry = Registry::with("wheel('six', '1.0'); npm('ms', '1.0.0')");
    registry.configure(NO_GO);
    registry
}

#[test]
fn each_doctor_installs_afresh_and_tells_a_fault_from_being_offline() {
    let registry = registry();
    let (home, _daemon) = (&registry.home, registry.home.daemon());
    let assert_installs = |exit, status: &str, details: [&str; 2]| {
        let report = home.ctl(&["doctor", "--json"]).exits(exit).json();
        for (manager, detail) in ["pip", "npm"].into_iter().zip(details) {
            assert_eq!(check(&report, manager)["status"], status, "{report:#}");
            assert_has(&check(&report, manager)["detail"], detail);
        }
    };
    assert_installs(0, "ok", ["installed six==1.0", "installed ms@1.0.0"]);
    assert_eq!([registry.cached("pip-"), registry.cached("npm-")], [[""; 0]; 2]);

    registry.run("up.clear()");
    assert_installs(1, "failed", ["cannot install six", "cannot install ms"]);
    assert_has(&home.ctl(&["setup"]).exits(1).stdout, "cannot install six");

    registry.stop();
    let unreachable = format!("the registry cannot be reached: 127.0.0.1:{}", registry.port);
    assert_installs(0, "missing", [&unreachable; 2]);
}

#[test]
fn no_install_is_tried_that_the_operator_forbids() {
    let registry = registry();
    for (config, why) in [
        ("packages.allow = ['numpy']", "it is not on the operator's list"),
        ("default_policy = 'strict'\npolicies = []", "no policy installs packages"),
    ] {
        registry.configure(&merge(NO_GO, config));
        assert_has(&check(&registry.home.ctl(&["doctor", "--json"]).exits(0).json(), "pip")["detail"], why);
    }
    assert_eq!(registry.requests(""), 0);
}

#[test]
fn a_runtime_that_starts_and_cannot_serve_a_call_fails() {
    let registry = registry_with(&[]);
    let python = install_python(&registry.home, "python");
    symlink(&python, registry.home.path("bin/python3")).unwrap();
    fs::remove_dir_all(python.replace("/bin/", "/lib/") + "/json").unwrap();
    let report = registry.home.ctl(&["doctor", "--json"]).exits(1).json();
    assert_eq!(check(&report, "python")["status"], "failed");
    assert_has(&check(&report, "python")["detail"], "run_python failed");
}

mod toolchains {
    use super::*;

    #[test]
    fn go_runs_a_program_once_its_library_is_built() {
        for (home, tool) in [(Home::new(), "shell"), (Home::with_go(), "execute_code")] {
            home.config("default_policy = 'strict'\npolicies = []");
            let report = home.ctl(&["doctor", "--json"]).exits(0).json();
            assert_eq!(check(&report, "go")["status"], "ok");
            assert_eq!(check(&report, "go")["hint"].is_string(), tool == "shell");
            assert_has(&home.ctl(&["history", "-n", "1"]).ok(), tool);
        }
    }

    /// Like those of mise and rustup, it goes by the name that it is started with.
    const SHIM: &str = r#"
        #include <stdio.h>
        #include <string.h>
        #include <unistd.h>
        int main(int count, char **words) {
            char real[4096], *name = strrchr(words[0], '/');
            snprintf(real, sizeof real, "%s/%s", REAL, name ? name + 1 : words[0]);
            words[0] = real;
            return execv(real, words);
        }"#;

    #[test]
    fn native_shims_are_followed_to_the_real_programs() {
        let builder = Home::empty();
        let (real, shim) = (builder.folder("real"), builder.folder("python-tools") + "/manager");
        let define = format!("-DREAL=\"{real}\"");
        builder.command("gcc").args([&define, "-o", &shim, &builder.write("shim.c", SHIM)]).run().ok();
        symlink(SYSTEM_PYTHON, format!("{real}/python3")).unwrap();
        for name in ["uv", "deno"] {
            symlink(places::installed(&format!("bin/{name}")), format!("{real}/{name}")).unwrap();
        }
        for link in [symlink, fs::hard_link] {
            let registry = registry_with(&[]);
            for name in ["python3", "uv", "deno"] {
                link(shim.clone(), registry.home.path(&format!("bin/{name}"))).unwrap();
            }
            let report = registry.home.ctl(&["doctor", "--json"]).exits(0).json();
            for name in ["python", "deno", "uv", "pip", "npm"] {
                assert_eq!(check(&report, name)["status"], "ok", "{report:#}");
            }
        }
    }
}
