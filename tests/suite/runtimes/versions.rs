//! The oldest and newest versions that the docs name, and those that are too old.

use super::*;

#[test]
fn a_python_that_is_too_old_is_named() {
    let registry = registry_with(&[]);
    let old = registry.home.script("bin/python3", "#!/bin/sh\nprintf '3.8.20\\n%s\\n' $0");
    let cause = format!("{old} is too old: it is version 3.8.20, and 3.9 or later is needed");
    registry.home.ctl(&["run", "python", "-c", "1"]).fails(125, &cause);
    assert_has(&check(&registry.home.ctl(&["doctor", "--json"]).exits(1).json(), "python")["detail"], &cause);
}

mod toolchains {
    use super::*;

    #[test]
    fn a_deno_or_uv_that_is_too_old_is_named_and_passed_over() {
        let old = |name: &str| places::installed(&format!("too-old/bin/{name}"));
        let registry =
            registry_with(&[("python3", SYSTEM_PYTHON), ("deno", &old("deno")), ("uv", &old("uv"))]);
        let (home, _daemon) = (&registry.home, registry.home.daemon());
        let causes = [
            ("deno", "bin/deno is too old: it is version 2.7.14, and 2.8 or later is needed"),
            ("uv", "bin/uv is too old: it is version 0.5.31, and 0.6 or later is needed"),
        ];
        let assert_reported = |exit, status: &str| {
            let report = home.ctl(&["doctor", "--json"]).exits(exit).json();
            for (name, cause) in causes {
                assert_eq!(check(&report, name)["status"], status);
                assert_has(&check(&report, name)["detail"], cause);
            }
        };
        assert_reported(1, "failed");
        home.ctl(&["run", "js", "-c", "1"]).fails(125, causes[0].1).fails(125, "sandboxctl setup");
        home.ctl(&["run", "python", "-c", "import alpha"]).fails(1, causes[1].1).fails(1, "sandboxctl setup");

        // Where `setup` puts them.
        let ours = home.folder(".local/state/sandboxd/runtimes");
        for (name, _) in causes {
            symlink(places::installed(&format!("bin/{name}")), format!("{ours}/{name}")).unwrap();
        }
        assert_reported(0, "ok");
        assert_eq!(home.ctl(&["run", "python", "-c", "import alpha; alpha.VERSION"]).ok(), "1.0\n");
    }

    /// `tools` is a folder with deno and uv.
    fn assert_works(python: &str, tools: &str) {
        let program = |name: &str| places::installed(&format!("{tools}/{name}"));
        let interpreter = places::installed(&format!("python{python}/bin/python3"));
        let registry =
            registry_with(&[("python3", &interpreter), ("deno", &program("deno")), ("uv", &program("uv"))]);
        registry.run("source('built', 'built = 7'); jsr('@test/lib', '1.0.0')");
        let report = registry.home.ctl(&["doctor", "--json"]).exits(0).json();
        for name in ["python", "deno", "uv", "pip", "npm"] {
            assert_eq!(check(&report, name)["status"], "ok", "{report:#}");
        }

        let mut client = registry.home.mcp(&[]);
        for (tool, code, session, expected) in [
            ("run_python", "import sys\n'%d.%d' % sys.version_info[:2]", None, json!(python)),
            (
                "run_python",
                "import alpha, built\ndef main(): return [alpha.VERSION, built.BUILT]",
                None,
                json!(["1.0", 7]),
            ),
            ("run_python", "import asyncio\nawait asyncio.sleep(0)\nn = 6", Some("s"), Value::Null),
            ("run_python", "import alpha\n[n * 7, alpha.VERSION]", Some("s"), json!([42, "1.0"])),
            ("run_javascript", "function main() { return require('ms').version }", None, json!("1.0.0")),
            ("run_typescript", "const n: number = await Promise.resolve(6)", Some("s"), Value::Null),
            (
                "run_typescript",
                "import { extra } from 'jsr:@test/lib/extra'; n + extra",
                Some("s"),
                json!("6extra"),
            ),
        ] {
            let outcome = succeeded(client.call(tool, json!({ "code": code, "session": session })));
            assert_eq!(outcome["result"], expected, "{code}");
        }
        assert_eq!(client.shell("alpha"), "alpha 1.0\n");

        // Adding to a workspace keeps its versions.
        registry.run(
            "wheel('alpha', '2.0'); wheel('beta', '1.0'); jsr('@test/lib', '1.1.0'); npm('gamma', '1.0.0')",
        );
        assert_eq!(client.python("import alpha, beta\nalpha.VERSION"), "1.0");
        let code = "import 'gamma'; import { version } from 'jsr:@test/lib'; version";
        assert_eq!(succeeded(client.call("run_typescript", json!({ "code": code })))["result"], "1.0.0");
    }

    #[test]
    fn the_oldest_python_deno_and_uv_work() {
        assert_works("3.9", "oldest/bin");
    }

    #[test]
    fn the_newest_python_works() {
        assert_works("3.14", "bin");
    }
}
