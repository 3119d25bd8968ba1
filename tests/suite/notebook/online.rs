//! Charts and tables of the real libraries.

use super::*;

#[test]
fn charts_and_tables_reach_the_reader() {
    let home = Home::new().online();
    let mut client = home.mcp(&[]);
    let mut run = |code: &str| {
        let (got, pictures) =
            with_pictures(&mut client, "run_python", json!({ "code": code, "session": "s", "timeout": 170 }));
        (succeeded(got), pictures)
    };
    let (table, _) = run("import altair, matplotlib, pandas, plotly
display(pandas.DataFrame({f'column_{n}': [n] for n in range(12)}))");
    assert_has(&table["logs"][0], "column_5  column_6");

    let (shown, _) =
        run("import plotly.graph_objects as go\nfig = go.Figure(go.Bar(y=[31337]))\nfig.show()\nfig");
    assert_eq!(
        (&shown["result"], &shown["files"]),
        (&json!("<chart /workspace/chart-1.html>"), &json!(["chart-1.html"]))
    );
    assert_has(&shown["notice"], "is saved as /workspace/chart-1.html");
    let (returned, _) = run("altair.Chart(pandas.DataFrame({'y': [31337]})).mark_bar().encode(y='y')");
    assert_eq!(returned["result"], "<chart /workspace/chart-2.html>");
    for page in ["chart-1.html", "chart-2.html"] {
        assert!(std::fs::read_to_string(home.workspace("default").join(page)).unwrap().contains("31337"));
    }

    // matplotlib's usual font lacks the first label, and another that comes with it has that. No font has the second.
    let draw = |label: &str| {
        format!(
            "%matplotlib inline\nimport matplotlib.pyplot as plt\nplt.rcParams['font.sans-serif'] = ['SimHei']\nplt.title('{label}')\nplt.show()"
        )
    };
    let (covered, pictures) = run(&draw("の"));
    assert_eq!((&covered["logs"], &covered["notice"], pictures.len()), (&json!([]), &json!(null), 1));
    let (boxes, pictures) = run(&draw("\u{3ff00}\u{3ff01}"));
    assert_eq!((&boxes["logs"], pictures.len()), (&json!([]), 1));
    assert_eq!(boxes["notice"].as_str().unwrap().matches("no installed font has them").count(), 1);
}
