//! pip and npm, typed into a run that has no network.

use super::*;

#[track_caller]
fn assert_names_the_tool(client: &mut Client, command: &str) {
    let result = client.call("shell", json!({ "command": command }));
    assert_eq!(result["exit_code"], 1, "{result:#}");
    assert_has(&result["stderr"], "this run has no network. Use the install_package tool");
}

#[test]
fn an_install_from_a_registry_fails_and_names_the_tool() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    for command in ["pip3 -q install alpha", "npm i alpha"] {
        assert_names_the_tool(&mut client, command);
    }
    let module = client.call("shell", json!({ "command": "PIP_RETRIES=0 python3 -m pip install alpha" }));
    assert_has(&module["denials"], "use the install_package tool");
}

#[test]
fn a_command_that_lacks_a_module_is_told_of_the_tool() {
    let registry = Registry::with("wheel('alpha', '1.0')");
    let mut client = registry.home.mcp(&[]);
    let tools = client.tools();
    let shell = tools.iter().find(|tool| tool["name"] == "shell").unwrap();
    assert_has(&shell["description"], "Imports install nothing; use install_package");

    for command in ["python3 -c 'import alpha'", "python3 -m alpha", "python3 -m alpha.cli 2>&1"] {
        let result = client.call("shell", json!({ "command": command }));
        assert_eq!(result["denials"][0]["target"], "alpha", "{result:#}");
        assert_has(&result["denials"][0]["hint"], "add it with the install_package tool");
    }
    succeeded(install(&mut client, "pip", "alpha"));
    assert_eq!(client.shell("python3 -c 'import alpha; print(alpha.__name__)'"), "alpha\n");
    let no_program = client.call("shell", json!({ "command": "python3 -m alpha" }));
    assert_eq!((&no_program["exit_code"], &no_program["denials"]), (&json!(1), &Value::Null));
}

mod toolchains {
    use super::*;

    #[test]
    fn pip_installs_what_is_on_the_disk() {
        let registry = Registry::with(
            "source('alpha', 'built = 7')\nPath('alpha.tgz').write_bytes(served['/files/alpha-1.0.tar.gz'][0])",
        );
        let mut client =
            registry.home.mcp(&["--mount", &format!("{}:/data", registry.home.path("registry"))]);
        let script = "set -e; tar xf /data/alpha.tgz; cd alpha-1.0
            pip install -q --no-index .
            pip wheel -q --no-index --wheel-dir ../wheels .
            cd ..; pip install -q --target there wheels/*.whl
            find ~/.local there -name __init__.py | wc -l";
        assert_eq!(client.shell(script), "2\n");
        let absent = client.call("shell", json!({ "command": "pip install --no-index absent" }));
        assert!(
            absent["stderr"].as_str().unwrap().ends_with("No matching distribution found for absent\n"),
            "{absent}"
        );
    }

    #[test]
    fn npm_installs_what_is_on_the_disk_and_keeps_what_it_could_not_fetch_again() {
        let home = Home::new();
        let mut client = home.mcp(&[]);
        let script = r#"set -e; mkdir package; echo '{"name": "dep", "version": "1.0.0"}' >package/package.json
            echo 'console.log(7)' >package/index.js; tar czf dep.tgz package; echo '{}' >package.json
            npm install --silent ./dep.tgz; npm ci --silent --offline; node node_modules/dep"#;
        assert_eq!(client.shell(script), "7\n");
        let remote =
            r#"sed -i 's|"resolved": "file:|"resolved": "https://mirror.test/|' package-lock.json; npm ci"#;
        assert_names_the_tool(&mut client, remote);
        assert_eq!(client.shell("node node_modules/dep"), "7\n");
    }
}
