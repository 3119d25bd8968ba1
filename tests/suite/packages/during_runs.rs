//! Packages that a run asks for while it runs: with pip or npm, or by an import that no one could foresee.

use super::*;

const WHEELS: &str = "for name in 'alpha', 'beta', 'gamma', 'delta', 'epsilon', 'zeta': wheel(name, '1.0')";

#[track_caller]
fn shell(client: &mut Client, command: &str, session: Option<&str>) -> Value {
    client.call("shell", json!({ "command": command, "session": session }))
}

/// Asserts a command's output, and what was installed for it.
#[track_caller]
fn prints(outcome: Value, stdout: &str, installed: &[&str]) {
    let outcome = succeeded(outcome);
    assert_eq!(outcome["stdout"], stdout, "{outcome:#}");
    assert_eq!(outcome.get("installed").unwrap_or(&json!([])), &json!(installed), "{outcome:#}");
}

#[track_caller]
fn assert_refused(client: &mut Client, command: &str, cause: &str) {
    let outcome = shell(client, command, None);
    assert_eq!((&outcome["exit_code"], outcome.get("installed")), (&json!(1), None), "{outcome:#}");
    assert_has(&outcome["stderr"], cause);
}

#[test]
fn each_way_to_run_pip_installs_for_the_same_run_and_for_later_ones() {
    let registry = Registry::with(&format!("{WHEELS}\nwheel('gamma', '2.0')"));
    let ephemeral = format!("--policy={}", registry.home.policy_file("[packages]\ninstall = true"));
    let cases = [("--workspace=calls", None), ("--workspace=session", Some("s")), (&*ephemeral, Some("s"))];
    for (option, session) in cases {
        let mut client = registry.home.mcp(&[option]);
        let mut run = |command| shell(&mut client, command, session);
        prints(
            run("pip install alpha beta && alpha && PYTHONPATH=. python3 -c 'import beta'"),
            "Successfully installed alpha-1.0 beta-1.0\nalpha 1.0\n",
            &["alpha==1.0", "beta==1.0"],
        );
        let files = r"printf '\xef\xbb\xbf# ours\r\n-r b.txt\r\n' >a.txt; echo 'gamma<2  # old' >b.txt
            python -m pip install -q --no-cache-dir -r a.txt && uv pip install -q delta && gamma && delta";
        prints(run(files), "gamma 1.0\ndelta 1.0\n", &["gamma==1.0", "delta==1.0"]);
        prints(run("pip3 install alpha; beta"), "Requirement already satisfied\nbeta 1.0\n", &[]);
    }
    let mut other = registry.home.mcp(&["--workspace=other"]);
    assert_eq!(other.shell("find /sandbox/packages /node_modules -type f"), "");
    let command = "pip install -q alpha && alpha && touch /sandbox/packages/pip/x";
    let ran = registry.home.bash(&[], command).fails(1, "Read-only file system");
    assert_eq!(ran.stdout, "alpha 1.0\n");
}

#[test]
fn pip_upgrades_only_when_asked_and_a_session_hears_of_it() {
    let registry = Registry::with(&format!("{WHEELS}\nfor name in 'alpha', 'beta': wheel(name, '2.0')"));
    let mut client = registry.home.mcp(&[]);
    let old = "pip install -q alpha==1.0 beta==1.0; pip install -q alpha beta; alpha";
    prints(shell(&mut client, old, None), "alpha 1.0\n", &["alpha==1.0", "beta==1.0"]);
    let in_session = json!({ "code": ALPHA, "session": "s" });
    gives(client.call("run_python", in_session.clone()), "1.0", &[]);

    let upgrade = "pip install -U alpha; alpha; beta";
    prints(
        shell(&mut client, upgrade, None),
        "Successfully installed alpha-2.0\nalpha 2.0\nbeta 1.0\n",
        &["alpha==2.0"],
    );
    assert_has(
        &client.call("run_python", in_session.clone())["notice"],
        "imported an earlier version of alpha;",
    );
    prints(shell(&mut client, "pip install --upgrade alpha", None), "Requirement already satisfied\n", &[]);
    gives(client.call("run_python", in_session), "1.0", &[]);
    assert_refused(
        &mut client,
        "pip uninstall -y alpha",
        "alpha is a package of the workspace and cannot be removed",
    );
}

#[test]
fn a_child_process_installs_for_the_running_interpreter() {
    let registry = Registry::with(WHEELS);
    registry.configure("[packages]\nguess = []");
    let code = |name| {
        format!(
            "import importlib, subprocess, sys
subprocess.run([sys.executable, '-m', 'pip', 'install', '-q', '{name}'], check=True)
importlib.invalidate_caches()
importlib.import_module('{name}').VERSION"
        )
    };
    for (workspace, session) in [("calls", None), ("session", Some("s"))] {
        let mut client = registry.home.mcp(&["--workspace", workspace]);
        for name in ["alpha", "beta"] {
            let outcome = client.call("run_python", json!({ "code": code(name), "session": session }));
            gives(outcome, "1.0", &[&format!("{name}==1.0")]);
        }
    }
}

#[test]
fn a_late_import_is_installed_and_a_probe_is_not() {
    let library = r#"
import contextlib, importlib, importlib.util
try:
    import probed
except ImportError:
    probed = None
with contextlib.suppress(ImportError):
    import suppressed
HAS = importlib.util.find_spec('sought')
def optional(name, errors='raise'):
    try:
        return importlib.import_module(name)
    except ImportError:
        if errors == 'raise':
            raise ImportError(name + ' is needed')
def work():
    optional('ignored', errors='ignore')
    import beta
    return beta.VERSION + optional('gamma').VERSION
"#;
    let files = json!({ "alpha/lazy.py": library });
    let registry = Registry::with(&format!(
        "wheel('beta', '1.0'); wheel('gamma', '2.0'); wheel('alpha', '1.0', files={files})"
    ));
    let code = "import alpha.lazy\nopen('log', 'a').write('ran')\nalpha.lazy.work() + open('log').read()";
    for (workspace, session) in [("calls", None), ("session", Some("s"))] {
        let mut client = registry.home.mcp(&["--workspace", workspace]);
        let outcome = client.call("run_python", json!({ "code": code, "session": session }));
        gives(outcome, "1.02.0ran", &["alpha==1.0", "beta==1.0", "gamma==2.0"]);
    }
    for name in ["probed", "suppressed", "sought", "ignored"] {
        assert_eq!(registry.requests(name), 0, "{name}");
    }
}

#[test]
fn a_script_that_the_shell_starts_gets_only_what_may_be_guessed() {
    let registry = Registry::with(WHEELS);
    registry.configure("[packages]\nguess = ['alpha', 'beta', 'gamma', 'delta']");
    let mut client = registry.home.mcp(&[]);
    let script = "echo 'print(1); import alpha, own' >job.py; echo 'import beta' >own.py; python3 job.py";
    prints(shell(&mut client, script, None), "1\n", &["alpha==1.0", "beta==1.0"]);
    let inline = "python3 - <<E\ntry: import delta\nexcept ImportError: print('without')\nimport gamma\nE";
    prints(shell(&mut client, inline, None), "without\n", &["gamma==1.0"]);

    let unknown = shell(&mut client, "python3 -c 'import zeta'", None);
    assert_eq!(unknown["denials"][0]["target"], "zeta", "{unknown:#}");
    assert_has(&unknown["denials"][0]["hint"], "is not one of the widely used packages");
    assert_eq!(registry.requests("zeta") + registry.requests("delta"), 0);
    assert_has(&unknown["denials"][0]["hint"], "run `pip install zeta` first");
    prints(shell(&mut client, "pip install -q zeta; python3 -c 'import zeta'", None), "", &["zeta==1.0"]);
}

#[test]
fn the_operators_lists_hold_and_only_the_registry_is_asked() {
    let registry = Registry::with(&format!("{WHEELS}\nwheel('eta', '1.0', requires=['beta'])"));
    registry.configure("[packages]\nallow = ['alpha', 'beta', 'eta']\ndeny = ['beta']");
    let mut client = registry.home.mcp(&[]);
    let url = format!("http://127.0.0.1:{}/canary", registry.port);
    let no_urls = "URLs, paths, git specs and options are refused";
    for (command, cause) in [
        ("pip install alpha gamma".into(), "`gamma` may not be installed: it is not on the operator's list"),
        ("pip install eta".into(), "`beta` may not be installed: the operator denies it"),
        (format!("pip install git+{url}"), no_urls),
        (format!("echo 'alpha @ {url}.whl' >r.txt; pip install -r r.txt"), no_urls),
        (format!("echo '-e git+{url}' >r.txt; pip install -r r.txt"), no_urls),
        (format!("echo '-i {url}' >r.txt; pip install -r r.txt alpha"), "only from the operator's registry"),
        ("echo '-r r.txt' >r.txt; pip install -r r.txt".into(), "more than 100 requirements files"),
    ] {
        assert_refused(&mut client, &command, cause);
    }
    assert_eq!(registry.requests("canary"), 0);
    prints(shell(&mut client, "pip install -q alpha", None), "", &["alpha==1.0"]);
}

#[test]
fn requests_are_bounded() {
    let registry = Registry::with(WHEELS);
    let code = r#"import json, socket
def ask(line):
    with socket.create_connection(('127.0.0.1', 5)) as connection:
        connection.sendall(line.encode() + b'\n')
        return json.loads(connection.makefile().readline())['error']
def named(manager, *packages):
    return json.dumps({'manager': manager, 'packages': packages})
edge = named('pip', 'alpha').ljust((256 << 10) - 1)
errors = [ask(edge), ask(edge + ' '), ask(named('go', 'a.test/b')), ask(named('pip', *'a' * 2001))]
errors + [ask('?') for _ in range(125)][-2:]"#;
    let errors = json!([
        null,
        "a request for packages is at most 256KiB",
        "go packages cannot be added during a run",
        "an install names from 1 to 2000 packages",
        "cannot read the request for packages: expected value at line 1 column 1",
        "a call may ask for packages at most 128 times",
    ]);
    gives(python(&mut registry.home.mcp(&[]), code), errors, &["alpha==1.0"]);
}

#[test]
fn an_install_does_not_count_against_the_timeout() {
    let registry = Registry::with(WHEELS);
    let mut client = registry.home.mcp(&[]);
    registry.run("flowing.clear()");
    let calls = [("alpha", None), ("beta", Some("s"))].map(|(name, session)| {
        // With bash alone, so that the run's own time is short on any machine.
        let command = format!(
            r#"exec 3<>/dev/tcp/127.0.0.1/5; echo '{{"manager": "pip", "packages": ["{name}"]}}' >&3; read <&3; echo done"#
        );
        client.begin("shell", json!({ "command": command, "timeout": 2, "session": session, "workspace": name }))
    });
    eventually("both download", || {
        registry.requests("/files/alpha") > 0 && registry.requests("/files/beta") > 0
    });
    let plain = client.call("shell", json!({ "command": "sleep 60", "timeout": 2 }));
    assert_eq!(plain["outcome"], "timeout");
    registry.run("flowing.set()");
    prints(client.finish(calls[0]), "done\n", &["alpha==1.0"]);
    prints(client.finish(calls[1]), "done\n", &["beta==1.0"]);
}

#[test]
fn the_tool_takes_several_names() {
    let registry = Registry::with(WHEELS);
    let mut client = registry.home.mcp(&[]);
    let outcome = succeeded(install(&mut client, "pip", "alpha >= 1, <2 beta, gamma"));
    assert_eq!(outcome["installed"], json!(["alpha==1.0", "beta==1.0", "gamma==1.0"]));
}

mod toolchains {
    use super::*;

    #[test]
    fn a_venv_and_a_project_get_their_packages() {
        let registry = Registry::with(&format!(
            "{WHEELS}\nsource('own', 'built = 7')\nPath('own.tgz').write_bytes(served['/files/own-1.0.tar.gz'][0])"
        ));
        let mut client =
            registry.home.mcp(&["--mount", &format!("{}:/data", registry.home.path("registry"))]);
        let project = r#"set -e; tar xf /data/own.tgz; cd own-1.0
            printf '\n[project]\nname = "own"\nversion = "1.0"\ndependencies = ["alpha"]
            optional-dependencies = { dev = ["beta"], other = ["zeta"] }' >>pyproject.toml
            pip install -q '.[dev]'; python3 -c 'import own; print(own.BUILT)'"#;
        prints(shell(&mut client, project, None), "7\n", &["alpha==1.0", "beta==1.0"]);
        let venv =
            "set -e; python3 -m venv .venv; . .venv/bin/activate; pip install -q gamma; .venv/bin/gamma";
        prints(shell(&mut client, venv, None), "gamma 1.0\n", &["gamma==1.0"]);
        assert_eq!(client.shell(".venv/bin/python -c 'import gamma; print(gamma.VERSION)'"), "1.0\n");
        assert_eq!(registry.requests("/own"), 0);
    }

    #[test]
    fn a_venvs_own_package_gives_way_only_where_pip_would_replace_it() {
        let registry = Registry::with("wheel('setuptools', '999.0')");
        let mut client = registry.home.mcp(&[]);
        let version = "v/bin/python -c 'import importlib.metadata as m; print(m.version(\"setuptools\"))'";
        let own = client.shell(&format!("python3 -m venv v && {version}"));
        let satisfied = format!("v/bin/pip install 'setuptools>=1' && {version}");
        let unchanged = format!("Requirement already satisfied\n{own}");
        prints(shell(&mut client, &satisfied, None), &unchanged, &["setuptools==999.0"]);
        let newer = format!("v/bin/pip install 'setuptools>900' && {version}");
        prints(shell(&mut client, &newer, None), "Successfully installed setuptools-999.0\n999.0\n", &[]);
    }

    #[test]
    fn npm_npx_and_node_get_their_packages() {
        let registry = Registry::with("for name in 'alpha', 'beta', 'gamma', 'delta': npm(name, '1.0.0')");
        for (workspace, session) in [("calls", None), ("session", Some("s"))] {
            let mut client = registry.home.mcp(&["--workspace", workspace]);
            let mut run = |command| shell(&mut client, command, session);
            let install =
                r#"echo '{"scripts": {"test": "alpha"}}' >package.json; npm i -D alpha && npm test -s"#;
            prints(run(install), "added 1 package\nalpha 1.0.0\n", &["alpha@1.0.0"]);
            let recorded =
                r#"node -p 'require("./package.json").devDependencies.alpha'; node_modules/.bin/alpha"#;
            prints(run(recorded), "^1.0.0\nalpha 1.0.0\n", &[]);
            prints(run("npx -y beta"), "beta 1.0.0\n", &["beta@1.0.0"]);
            let remove = "npm i -s beta; npm uninstall alpha; ls node_modules/{,.bin}; grep -c '\"alpha\":' package.json; true";
            prints(
                run(remove),
                "removed 1 package\nnode_modules/:\nbeta\n\nnode_modules/.bin:\nbeta\n0\n",
                &[],
            );
            let script = "echo \"import g from 'gamma'; console.log(g.version) // import 'delta'\" >job.mjs; node job.mjs";
            prints(run(script), "1.0.0\n", &["gamma@1.0.0"]);
        }
        assert_eq!(registry.requests("delta"), 0);
    }

    #[test]
    fn npm_goes_by_the_lock_file_and_refuses_urls_in_it() {
        let registry = Registry::with(
            "for version in '1.0.0', '1.1.0': npm('alpha', version, dependencies={'beta': '1'}); npm('beta', version)",
        );
        let mut client = registry.home.mcp(&[]);
        let project = |range: &str, resolved: &str| {
            let manifest = json!({ "dependencies": { "alpha": range } });
            let lock = json!({ "lockfileVersion": 3, "packages": {
                "": { "dependencies": { "alpha": "^1" } },
                "node_modules/alpha": { "version": "1.0.0" },
                "node_modules/beta": { "version": "1.0.0", "resolved": resolved },
            }});
            format!("echo '{manifest}' >package.json; echo '{lock}' >package-lock.json; npm ci")
        };
        let usual = "https://mirror.test/beta/-/beta-1.0.0.tgz";
        assert_refused(
            &mut client,
            &project("^1", "git+ssh://git@forge.test/beta"),
            "URLs and git specs are refused",
        );
        assert_refused(&mut client, &project("someone/alpha", usual), "git specs and options are refused");
        prints(
            shell(&mut client, &project("^1", usual), None),
            "added 2 packages\n",
            &["alpha@1.0.0", "beta@1.0.0"],
        );
    }
}
