//! `!` and `%` lines, `display` and `/mnt/data`.

use super::*;

#[test]
fn shell_lines_and_magics_work_with_and_without_a_session() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    let cases = [
        ("print(1)\n!echo it\\'s 2 >&2\nprint(3)", json!(null), json!(["1", "it's 2", "3"])),
        ("lines = !printf 'a\\nb'\n[lines, lines.s]", json!([["a", "b"], "a b"]), json!([])),
        ("for n in 1, 2:\n    !echo {n + 1} $n $USER", json!(null), json!(["2 1 sandbox", "3 2 sandbox"])),
        ("def f(word):\n    !echo {word} \\\n  b\nf('a')", json!(null), json!(["a b"])),
        ("!echo a b | awk '{print $2}'; exit 3\n_exit_code", json!(3), json!(["b"])),
        ("%matplotlib inline\n%load_ext autoreload\n%config A.b = 'c'\n1", json!(1), json!([])),
        ("%env A=b c\n!echo $A\n%env A", json!("b c"), json!(["b c"])),
        ("# a comment\n%%bash\nread -r line\necho $((6 * 7))", json!(null), json!(["42"])),
        ("%%writefile app/own.py\nx = '''\n!5'''", json!(null), json!(["Writing app/own.py"])),
        ("%run app/own.py\nx", json!("\n!5"), json!([])),
        ("%%capture\n!echo noise\nprint('more')\n1", json!(1), json!([])),
        (
            "s = '''\n!ls\n%time'''\nn = (7\n% 4\n!= 0)\n!true\n[s, n]",
            json!(["\n!ls\n%time", true]),
            json!([]),
        ),
        (
            "!pip --version >/dev/null 2>&1; echo 'y = 2' >fresh.py\nimport fresh\nfresh.y",
            json!(2),
            json!([]),
        ),
        ("%cd app\n%pwd", json!("/workspace/app"), json!(["/workspace/app"])),
    ];
    for session in [None, Some("s")] {
        for (code, result, logs) in &cases {
            let got =
                succeeded(client.call_for_model("run_python", json!({ "code": code, "session": session })));
            assert_eq!((&got["result"], &got["logs"]), (result, logs), "{code}");
        }
    }
}

#[test]
fn a_package_from_pip_is_imported_on_the_next_line() {
    for (line, session) in [("%pip install -q alpha", None), ("!pip install alpha", Some("s"))] {
        let registry = crate::packages::Registry::with("wheel('alpha', '1.0')");
        let code = format!("{line}\n__import__('alpha').VERSION");
        let got =
            registry.home.mcp(&[]).call_for_model("run_python", json!({ "code": code, "session": session }));
        assert_eq!(got["result"], "1.0", "{got:#}");
    }
}

#[test]
fn timing_magics_keep_the_value() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    for (code, says) in [
        ("%%time\nx = 6\nx * 7", "Wall time"),
        ("%time x = 6\ny = %time x * 7 # a comment\ny", "Wall time"),
        ("x = 42\n%timeit -n 2 -r 1 x + 1\nx", "per loop (mean of 1 runs, 2 loops each)"),
    ] {
        let got = succeeded(cell(&mut client, code));
        assert_eq!(got["result"], 42, "{code}");
        assert_has(&got["logs"], says);
    }
}

#[test]
fn errors_have_the_codes_own_lines() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    assert_failed(
        &cell(&mut client, "%%time\n!true \\\n a\n1 / 0"),
        "error",
        "line 4, in <module>\n    1 / 0",
    );
    assert_failed(&cell(&mut client, "!true\n\nx = = 1"), "error", "line 3\n    x = = 1");
    assert_failed(&cell(&mut client, "%%bash\nexit 4"), "error", "exit status 4");
    assert_failed(
        &cell(&mut client, "%conda install x"),
        "error",
        "there is no `%conda` here; use `%pip install`",
    );
    let program = client.call("execute_code", json!({ "language": "python", "code": "!true" }));
    assert_has(&program["stderr"], "SyntaxError");
}

#[test]
fn plain_code_loads_none_of_it() {
    let home = Home::new();
    let code = "import sys\n[name for name in ('cells', 'magics', 'fonts', 'charts') if '_sandboxd.' + name in sys.modules]";
    assert_eq!(home.mcp(&[]).python(code), json!([]));
}

#[test]
fn display_works_without_ipython() {
    let home = Home::new();
    let mut client = home.mcp(&["--policy", "strict"]);
    assert_eq!(cell(&mut client, "display({'a': 1}, 'text')")["logs"], json!(["{'a': 1}", "text"]));
    let code = format!(
        "import base64\nfrom IPython.display import HTML, Image, Markdown, display\n\
         open('dot.png', 'wb').write(base64.b64decode('{DOT}'))\n\
         display(Markdown('# a'), HTML('<b>b</b>'))\nImage('dot.png', width=9)"
    );
    let (got, pictures) = with_pictures(&mut client, "run_python", json!({ "code": code }));
    assert_eq!((&got["result"], &got["logs"]), (&json!("<image 1>"), &json!(["# a", "<b>b</b>"])), "{got:#}");
    assert_eq!(pictures, [DOT]);
}

#[test]
fn mnt_data_is_the_workspace_unless_a_view_is_there() {
    let home = Home::new();
    let mut client = home.mcp(&[]);
    succeeded(client.call("write_file", json!({ "path": "/mnt/data/a", "content": "a" })));
    let copied = succeeded(cell(&mut client, "import shutil; shutil.copy('/mnt/data/a', '/mnt/data/b')"));
    assert_eq!(copied["files"], json!(["b"]));
    for session in [None, Some("s")] {
        let read = client.call("read_file", json!({ "path": "/mnt/data/b", "session": session }));
        assert_eq!(read["content"], "a", "{read:#}");
    }
    let file = home.write("data/own", "own");
    assert_eq!(home.bash(&["--mount", &format!("{file}:/mnt/data/own")], "ls /mnt/data").ok(), "own\n");
}
