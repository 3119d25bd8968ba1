//! pip and npm, typed into a run that has no network.

use super::*;

#[test]
fn a_policy_that_installs_nothing_refuses_each_command_and_names_its_key() {
    let registry = Registry::with("wheel('alpha', '1.0'); npm('alpha', '1.0.0')");
    let mut client = registry.home.mcp_under("");
    for command in ["pip3 -q install alpha", "npm i alpha", "npx alpha"] {
        let result = client.call("shell", json!({ "command": command }));
        assert_eq!(result["exit_code"], 1, "{result:#}");
        assert_has(&result["stderr"], "its policy installs no packages");
        assert_has(&result["denials"][0]["hint"], "packages.install = true");
    }
    for command in ["python3 -m pip install alpha", "uv pip install alpha", "python3 -c 'import alpha'"] {
        let result = client.call("shell", json!({ "command": command }));
        assert_has(&result["denials"][0]["hint"], "packages.install = true");
    }
    assert_eq!(registry.requests("alpha"), 0);
    let mut allowed = registry.home.mcp_under("[packages]\ninstall = true");
    assert_eq!(allowed.shell("pip3 -q install alpha && alpha"), "alpha 1.0\n");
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
    fn npm_installs_what_is_on_the_disk() {
        let home = Home::new();
        let mut client = home.mcp(&[]);
        let script = r#"set -e; mkdir package; echo '{"name": "dep", "version": "1.0.0"}' >package/package.json
            echo 'console.log(7)' >package/index.js; tar czf dep.tgz package; echo '{}' >package.json
            npm install --silent ./dep.tgz; npm ci --silent --offline; node node_modules/dep"#;
        assert_eq!(client.shell(script), "7\n");
    }
}
