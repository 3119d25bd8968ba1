//! Mirrors, lists and preloads.

use super::*;

#[test]
fn the_lists_decide_what_may_be_installed() {
    let registry = Registry::with(
        "for name in 'beta', 'gamma', 'delta': wheel(name, '1.0')
wheel('alpha', '1.0', requires=['beta']); wheel('also', '1.0', requires=['delta'])",
    );
    registry.configure("[packages]\nallow = ['AL*', 'npm:gamma', 'delta']\ndeny = ['pip:delta']");
    let mut client = registry.home.mcp(&[]);
    let (unlisted, denied) = ("`gamma` may not be installed: it is not on", "the operator denies it");
    assert_failed(&install(&mut client, "pip", "gamma"), "refused", unlisted);
    assert_failed(&python(&mut client, "import gamma"), "error", "add \"gamma\" to `packages.allow`");
    assert_failed(
        &python(&mut client, "# /// script\n# dependencies = ['gamma']\n# ///\n"),
        "error",
        unlisted,
    );
    assert_failed(&install(&mut client, "pip", "Delta"), "refused", denied);
    assert_eq!(registry.requests(""), 0);

    assert_failed(&install(&mut client, "pip", "also"), "error", "`delta` may not be installed");
    assert_failed(&python(&mut client, "__import__('delta')"), "error", "No module named 'delta'");
    gives(python(&mut client, ALPHA), "1.0", &["alpha==1.0", "beta==1.0"]);
}

#[test]
fn a_mirror_comes_from_the_config_or_else_the_environment() {
    let registry = Registry::with("wheel('alpha', '1.0')");
    let run = |path: &str| {
        let mut command = registry.home.sandboxctl(&["run", "--workspace", path, "python", "-c", ALPHA]);
        command.env("PIP_INDEX_URL", format!("http://127.0.0.1:{}/{path}", registry.port)).run()
    };
    assert_eq!(run("unused").ok(), "1.0\n");
    registry.home.config("packages.guess = ['alpha']");
    run("inherited").fails(1, "cannot install alpha");
    assert_eq!(["/unused/", "/inherited/"].map(|path| registry.requests(path)), [0, 1]);
}

#[test]
fn a_mirrors_password_reaches_neither_a_caller_nor_a_build() {
    let registry = Registry::with("wheel('alpha', '1.0'); source('beta', 'built = 1')");
    let url = format!("http://user:canary-word@127.0.0.1:{}", registry.port);
    registry.configure(&format!("[packages]\npip_index = '{url}/simple'\nnpm_registry = '{url}/npm/'"));
    let mut client = registry.home.mcp(&[]);
    gives(python(&mut client, ALPHA), "1.0", &["alpha==1.0"]);
    let results = [install(&mut client, "pip", "beta"), install(&mut client, "npm", "absent")];
    assert_has(&results[0]["stderr"], "the build would see the mirror's password");
    assert_failed(&results[1], "error", "cannot install absent");
    assert!(!json!(results).to_string().contains("canary-word"), "{results:?}");
    assert_eq!(client.shell("env | grep -rl canary-word - /sandbox/packages || echo none"), "none\n");
}

#[test]
fn preloads_are_there_under_strict_and_give_way_to_a_workspaces_own() {
    let registry = Registry::with("wheel('alpha', '1.0'); wheel('alpha', '2.0'); wheel('beta', '1.0')");
    let preload = "packages.preload = ['alpha']";
    let mut strict = registry.home.mcp_under(preload);
    gives(python(&mut strict, ALPHA), "2.0", &[]);
    assert_failed(&python(&mut strict, "import beta"), "error", "No module named 'beta'");

    let mut client = registry.home.mcp_under(&format!("extends = 'standard'\n{preload}"));
    gives(python(&mut client, &format!("import beta; {ALPHA}")), "2.0", &["beta==1.0"]);
    assert_eq!(install(&mut client, "pip", "alpha")["installed"], json!(["alpha==2.0"]));
    gives(registry.once(&[], "python", ALPHA), "2.0", &[]);
    succeeded(install(&mut client, "pip", "alpha<2"));
    gives(python(&mut client, ALPHA), "1.0", &[]);
}

#[test]
fn policy_check_reads_the_preloads() {
    let home = Home::new();
    home.policy("good", "packages.preload = ['numpy>=2', 'npm:zod@3', 'jsr:@std/path', 'go:example.test/a']");
    home.policy("bad", "packages.preload = ['./numpy']");
    assert_eq!(home.ctl(&["policy", "check", "good"]).ok(), "good: ok\n");
    let error = "cannot preload for policy `bad`: `./numpy` is not a pip package's name and version";
    home.ctl(&["policy", "check", "bad"]).fails(1, error);
}
