//! Which imports are taken for packages.

use super::*;

fn registry(config: &str) -> Registry {
    let registry = Registry::with(
        "for name in 'lib', 'kneed', 'acme', 'acme2': wheel(name, '1.0'); npm(name, '1.0.0')
npm('lodash', '1.0.0')",
    );
    registry.configure(&format!("packages.guess = []\n{config}"));
    registry
}

#[test]
fn a_python_module_that_is_yet_to_be_written_is_not_fetched() {
    let registry = registry("");
    let mut client = registry.home.mcp(&[]);
    let code = "import kneed\nfrom lib.text import VERSION\nVERSION";
    let first = python(&mut client, code);
    assert_failed(&first, "error", "No module named 'lib'\n\n`lib` is not one of the widely used packages");
    assert_has(&first["error"], "add it with install_package");
    assert_eq!(first["installed"], json!(["kneed==1.0"]));
    for arguments in [json!({ "code": code, "session": "s" }), json!({ "code": code, "language": "python" })]
    {
        let tool = if arguments["session"].is_null() { "execute_code" } else { "run_python" };
        assert_failed(&client.call(tool, arguments), "error", "install_package");
    }
    registry.home.write("project/job.py", code);
    registry.home.ctl(&["run", "job.py"]).fails(1, "of your own, declare it in a `# /// script` block");
    let unrelated = python(&mut client, "def later(): import lib\n1 / 0");
    assert!(unrelated["error"].as_str().unwrap().ends_with("division by zero"), "{unrelated}");

    client.shell("mkdir lib; echo 'VERSION = 7' >lib/text.py");
    gives(python(&mut client, code), 7, &[]);
    assert_eq!(registry.requests("/lib"), 0);
}

#[test]
fn a_bare_import_is_a_guess_and_an_npm_specifier_is_not() {
    let registry = registry("");
    let mut client = registry.home.mcp(&[]);
    let mut call = |code: &str, session: Option<&str>| {
        client.call("run_javascript", json!({ "code": code, "session": session }))
    };
    for session in [None, Some("s")] {
        for code in ["import lib from 'lib'", "require('lib/text')", "await import('lib')"] {
            assert_failed(
                &call(code, session),
                "error",
                "add it with install_package, or import it as `npm:lib`",
            );
        }
    }
    assert_eq!(registry.requests(""), 0);
    gives(call("require('lodash').version", None), "1.0.0", &["lodash@1.0.0"]);
    gives(call("import lib from 'npm:lib'; lib.version", None), "1.0.0", &["lib@1.0.0"]);
    gives(call("import acme from 'npm:acme'; acme.version", Some("s")), "1.0.0", &["acme@1.0.0"]);
}

#[test]
fn a_name_that_someone_chose_is_no_guess() {
    let registry = registry("packages.allow = ['lib', 'acme*']");
    gives(registry.once(&[], "python", "import lib; 1"), 1, &["lib==1.0"]);
    assert_failed(&registry.once(&[], "python", "import acme"), "error", "not one of the widely used");
    let declared = "# /// script\n# dependencies = ['acme']\n# ///\nimport acme; 1";
    gives(registry.once(&[], "python", declared), 1, &["acme==1.0"]);

    registry.configure("packages.guess = ['pip:acme*']");
    gives(registry.once(&[], "python", "import acme2; 1"), 1, &["acme2==1.0"]);
    assert_failed(&registry.once(&[], "js", "require('acme2')"), "error", "not one of the widely used");
}
