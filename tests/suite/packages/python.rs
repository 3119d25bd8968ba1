//! Imports, PEP 723 and `install_package`.

use super::*;

#[test]
fn imports_are_installed_once_and_the_run_still_has_no_network() {
    let registry = Registry::with("wheel('alpha', '1.0', requires=['beta']); wheel('beta', '2.0')");
    let mut client = registry.home.mcp(&[]);
    gives(python(&mut client, "import json; 1"), 1, &[]);
    assert_eq!(registry.requests(""), 0);
    gives(python(&mut client, "import os, alpha; alpha.VERSION"), "1.0", &["alpha==1.0", "beta==2.0"]);

    let asked = registry.requests("");
    gives(python(&mut client, "from alpha import VERSION\nimport beta\nbeta.VERSION"), "2.0", &[]);
    let elsewhere = client.call("run_python", json!({ "code": ALPHA, "workspace": "other" }));
    gives(elsewhere, "1.0", &["alpha==1.0", "beta==2.0"]);
    let dial = format!("import socket\nattempt(socket.create_connection, ('127.0.0.1', {}))", registry.port);
    assert_eq!(client.probe(&dial), "ECONNREFUSED");
    assert_eq!(registry.requests(""), asked);
}

#[test]
fn packages_added_and_replaced_one_by_one_leave_the_files_that_one_install_would() {
    let registry = Registry::with(
        "old = ['alpha/gone/deep/a.py', 'alpha/old.py', 'single.py', 'space/one/a.py', 'alpha/was_file']
wheel('alpha', '1.0', files=dict.fromkeys(old, ''))
wheel('alpha', '2.0', files=dict.fromkeys(['alpha/new.py', 'alpha/was_file/a.py'], ''))
wheel('beta', '1.0', files=dict.fromkeys(['other.py', 'space/two/a.py'], ''))
wheel('gamma', '1.0', files={'space/three/a.py': ''})",
    );
    let files_after = |workspace: &str, installs: &[&str]| {
        let mut client = registry.home.mcp(&["--workspace", workspace]);
        let list = "import os, site
os.chdir(site.getusersitepackages())
paths = [f'{top}/{name}' for top, folders, files in os.walk('.') for name in folders + files]
sorted([path, os.path.islink(path), os.path.exists(path)] for path in paths)";
        let mut in_session = Value::Null;
        for packages in installs {
            assert_eq!(install(&mut client, "pip", packages)["success"], true);
            in_session = client.call("run_python", json!({ "code": list, "session": "s" }))["result"].take();
        }
        assert_eq!(python(&mut client, list)["result"], in_session);
        in_session
    };
    let at_once = files_after("at-once", &["alpha==2.0 beta gamma"]);
    assert_has(&json!(at_once.to_string()), "./space/two/__pycache__/a.");
    assert_eq!(files_after("in-steps", &["alpha==1.0", "beta", "alpha==2.0", "gamma"]), at_once);
}

#[test]
fn only_what_the_code_cannot_do_without_is_installed() {
    let registry = Registry::with("wheel('alpha', '1.0'); wheel('beta', '1.0')");
    let mut client = registry.home.mcp(&[]);
    client.shell("echo 'import beta' >mine.py");
    let code = "'''\nimport quoted\n'''\nimport mine, alpha\ntry: import optional\nexcept ImportError: pass\n\
        def never(): from servers.git import git_log\n1";
    gives(python(&mut client, code), 1, &["alpha==1.0", "beta==1.0"]);
    assert_eq!(["quoted", "mine", "optional", "servers"].map(|name| registry.requests(name)), [0; 4]);
}

#[test]
fn a_failed_install_is_shown_and_costs_neither_the_other_imports_nor_the_next_call() {
    let registry = Registry::with("wheel('alpha', '1.0')");
    let mut client = registry.home.mcp(&[]);
    let code = "import alpha, beta; beta.VERSION";
    let failed = python(&mut client, code);
    assert_failed(
        &failed,
        "error",
        "No module named 'beta'\n\ncannot install beta: the installer exited with",
    );
    assert_has(&failed["error"], "beta was not found");
    assert_eq!(failed["installed"], json!(["alpha==1.0"]));
    registry.run("wheel('beta', '1.0')");
    gives(python(&mut client, code), "1.0", &["beta==1.0"]);
}

#[test]
fn a_script_block_picks_versions_but_no_index_or_url() {
    let registry = Registry::with("wheel('alpha', '1.0'); wheel('alpha', '2.0')");
    let mut client = registry.home.mcp(&[]);
    let script = |wanted: &str| {
        let index = format!("# [[tool.uv.index]]\n# url = 'http://127.0.0.1:{}/theirs'", registry.port);
        format!(
            "# /// script\n# dependencies = [\n#   \"{wanted}\",\n# ]\n{index}\n# ///\nprint('ran')\n{ALPHA}"
        )
    };
    gives(python(&mut client, &script("Alpha < 2")), "1.0", &["alpha==1.0"]);
    gives(python(&mut client, &script("Alpha < 2")), "1.0", &[]);
    gives(python(&mut client, &script("alpha>=2")), "2.0", &["alpha==2.0"]);
    for (wanted, outcome, error) in [
        ("alpha>=3", "error", "cannot install alpha>=3"),
        ("alpha @ file:///tmp/alpha", "refused", "is not a pip package's name and version"),
    ] {
        let failed = python(&mut client, &script(wanted));
        assert_failed(&failed, outcome, error);
        assert_eq!(failed["logs"], json!([]));
    }
    assert_eq!(registry.requests("/theirs"), 0);
}

#[test]
fn install_package_adds_a_package_and_its_commands_to_one_workspace() {
    let registry = Registry::with("wheel('alpha', '1.0', files={'alpha/old.py': ''}); wheel('alpha', '2.0')");
    let mut client = registry.home.mcp(&[]);
    let pinned = json!({ "package_manager": "pip", "package": "alpha", "version": "1.0" });
    assert_eq!(succeeded(client.call("install_package", pinned.clone()))["stdout"], "installed alpha==1.0\n");
    assert_eq!(client.call("install_package", pinned)["stdout"], "alpha==1.0 was installed already\n");
    assert_eq!(client.shell("alpha; python3 -c 'import alpha.old'"), "alpha 1.0\n");
    assert_eq!(client.call("shell", json!({ "command": "alpha", "workspace": "other" }))["exit_code"], 127);

    assert_eq!(install(&mut client, "pip", "alpha==2.0")["installed"], json!(["alpha==2.0"]));
    assert_eq!(client.shell("alpha"), "alpha 2.0\n");
    assert_failed(&python(&mut client, "import alpha.old"), "error", "No module named 'alpha.old'");
    assert_failed(&install(&mut client, "pip", "absent"), "error", "cannot install absent");
}

#[test]
fn anything_but_a_name_and_a_version_is_refused_and_strict_installs_nothing() {
    let registry = Registry::with("wheel('alpha', '1.0')");
    let mut client = registry.home.mcp(&[]);
    let url = format!("http://127.0.0.1:{}/files/alpha-1.0-py3-none-any.whl", registry.port);
    for manager in ["pip", "npm", "go"] {
        for package in [&url, "./alpha", "-e alpha", "git+file:///alpha", "alpha ./beta"] {
            assert_failed(&install(&mut client, manager, package), "refused", "package's name and version");
        }
    }
    let option = json!({ "package_manager": "pip", "package": "alpha", "version": "1.0 --no-binary=:all:" });
    assert_failed(&client.call("install_package", option), "refused", "package's name and version");
    assert_failed(&install(&mut client, "apt", "alpha"), "refused", "must be pip, npm or go");

    let mut strict = registry.home.mcp(&["--policy", "strict"]);
    let (asked, imported) = (install(&mut strict, "pip", "alpha"), python(&mut strict, ALPHA));
    assert_failed(&asked, "refused", "policy `strict` installs no packages");
    assert_failed(&imported, "error", "No module named 'alpha'");
    assert_eq!(line_in(&only_denial(&asked, "package", "alpha")), "packages.install = true");
    assert_eq!(registry.requests(""), 0);

    let mut lifted = registry.home.mcp_under(&lifted("", &only_denial(&imported, "package", "alpha")));
    gives(python(&mut lifted, ALPHA), "1.0", &["alpha==1.0"]);
    assert_failed(&install(&mut lifted, "pip", "alpha"), "refused", "keeps no workspace to install into");
}

#[test]
fn an_install_reports_progress_and_is_outside_the_calls_timeout() {
    let registry = Registry::with("wheel('alpha', '1.0'); flowing.clear()");
    let mut client = registry.home.mcp(&[]);
    let arguments = json!({ "code": ALPHA, "timeout": 3 });
    let call = json!({ "name": "run_python", "arguments": arguments, "_meta": { "progressToken": "mine" } });
    let id = client.send("tools/call", call);
    // One comes each second.
    let mut heard = 0;
    while heard < 5 {
        let message = client.receive().unwrap();
        assert_eq!(message["method"], "notifications/progress", "{message}");
        assert_eq!(message["params"]["progressToken"], "mine");
        heard += usize::from(message["params"]["message"] == "installing alpha");
    }
    registry.run("flowing.set()");
    gives(client.finish(id), "1.0", &["alpha==1.0"]);
}

#[test]
fn a_session_imports_a_new_package_in_a_later_call() {
    let registry = Registry::with("wheel('alpha', '1.0'); wheel('beta', '2.0')");
    let mut client = registry.home.mcp(&[]);
    let mut call = |code: &str| client.call("run_python", json!({ "code": code, "session": "s" }));
    gives(call("runs = 0"), Value::Null, &[]);
    gives(call("runs += 1\nimport alpha\nruns"), 1, &["alpha==1.0"]);
    gives(call("import beta\n[runs, alpha.VERSION, beta.VERSION]"), json!([1, "1.0", "2.0"]), &["beta==2.0"]);
    assert_failed(&call("open(beta.__file__, 'w')"), "error", "Read-only file system");
    succeeded(client.call("close_session", json!({ "session": "s" })));
    eventually("its folder is gone", || registry.cached(".staging-").is_empty());
}
