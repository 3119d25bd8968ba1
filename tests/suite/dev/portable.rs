//! Policies and client settings that work on another machine.

use crate::support::*;

#[test]
fn paths_may_start_at_home_or_at_the_file_and_be_optional_or_patterns() {
    let home = Home::new();
    for name in
        ["data/open", "data/a.secret", "data/deep/b.secret", "team/in/open", "team/in/[id]", "team/in/x1"]
    {
        home.write(name, "canary");
    }
    home.script("team/bin/tool", "#!/bin/sh\necho used");
    home.write("team/base.toml", "env.PATH = './bin:$PATH'");
    let text = "extends = './base.toml'
        env.PATH = '$PATH:/last'
        [filesystem]
        read = ['~/data', './in', './bin?', '~/absent?']
        hide = ['~/data/**/*.secret', './in/[id]', './in/x[0-9]']";
    let options = ["--policy", &home.write("team/p.toml", text)];
    let script = format!("tool; echo ${{PATH##*:}}; cd {}; grep -rsl canary | sort", home.path(""));
    assert_eq!(home.bash(&options, &script).ok(), "used\n/last\ndata/open\nteam/in/open\n");

    home.write("team/p.toml", text.replace("absent?", "absent"));
    home.bash(&options, "true").fails(125, &format!("cannot mount `{}`", home.path("absent")));
    for (line, error) in [
        ("read = ['~/*.csv']", "only `hide` takes"),
        ("hide = ['./*.{a,b}']", "has braces"),
        ("hide = ['./a**b']", "is not a pattern"),
        ("read = ['~other/a']", "starts with /"),
    ] {
        home.write("team/p.toml", format!("[filesystem]\n{line}"));
        home.bash(&options, "true").fails(125, "p.toml:2: ").fails(125, error);
    }
}

#[test]
fn learn_finds_the_command_itself_and_writes_paths_for_any_machine() {
    let furnished = || {
        let home = Home::new();
        home.write("project/input", "read\n");
        home.script("bin/tool", &format!("#!/bin/sh\ncat {}", home.path("project/input")));
        let search = format!("{}:{}", home.path("bin"), std::env::var("PATH").unwrap());
        home.env("PATH", search)
    };
    let home = furnished();
    let learn =
        |command: &str| home.ctl(&["policy", "learn", "--within", &home.path(""), "--", command]).ok();
    assert_has(
        &learn("../bin/tool".replace("..", &home.path("")).as_str()),
        r#"read = ["~/bin/tool", "./input"]"#,
    );
    let policy = learn("tool");
    assert_has(&policy, r#"PATH = "~/bin:$PATH""#);

    let other = furnished();
    other.write("project/p.toml", policy);
    assert_eq!(other.ctl(&["exec", "--policy", "p.toml", "--", "tool"]).ok(), "read\n");
}

#[test]
fn a_projects_client_settings_name_nothing_of_this_machine() {
    let home = Home::new().env("TOKEN", "canary");
    home.write("project/p.toml", "");
    let install = |options: &[&str]| {
        home.ctl(&[&["mcp", "install", "claude-code", "--scope", "project"], options].concat())
    };
    let policy = home.path("project/p.toml");
    install(&["--policy", &policy, "--env", "TOKEN", "--timeout", "none", "--hide", "db", "--here"]).ok();
    let settings: Value = serde_json::from_str(&home.read("project/.mcp.json")).unwrap();
    let args = "mcp --policy ./p.toml --timeout none --env TOKEN --hide ./db --here".split(' ');
    let expected = json!({ "type": "stdio", "command": "sandboxctl", "args": Vec::from_iter(args) });
    assert_eq!(settings["mcpServers"]["sandboxd"], expected);
    install(&["--mount", &home.folder("data")]).fails(1, "is outside the project");
}
