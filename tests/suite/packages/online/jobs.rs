//! Everyday jobs, in the calls that come naturally to someone who has read only `tools/list`. No call may be wasted.

use super::*;

#[track_caller]
fn write(client: &mut Client, path: &str, content: &str) {
    let written = client.call("write_file", json!({ "path": path, "content": content }));
    assert_eq!(written.get("error"), None, "{written:#}");
}

#[test]
fn a_spreadsheet_report() {
    let home = Home::new().online();
    let mut client = client_under(&home, "extends = 'standard'");
    let sheet = "import pandas as pd
sales = pd.DataFrame({'region': ['north', 'south', 'north'], 'amount': [10, 20, 5]})
sales.to_excel('sales.xlsx', index=False)
pd.read_excel('sales.xlsx').groupby('region').amount.sum().to_markdown()";
    let outcome = python(&mut client, sheet);
    assert_installs(&outcome, &["pandas", "openpyxl", "tabulate"]);
    assert_has(&outcome["result"], "| north    |       15 |");
    // pandas looks for these, and does without them.
    for probed in ["xlsxwriter", "pyarrow", "numexpr", "lxml"] {
        assert!(!outcome["installed"].to_string().contains(probed), "{outcome:#}");
    }

    let report = "import pandas as pd, plotly.express as px, seaborn as sns
from reportlab.platypus import Image, SimpleDocTemplate, Table
sales = pd.read_excel('sales.xlsx')
sns.barplot(sales, x='region', y='amount').figure.savefig('chart.png')
px.bar(sales, x='region', y='amount').write_html('chart.html', include_plotlyjs=False)
SimpleDocTemplate('report.pdf').build([Table(sales.values.tolist()), Image('chart.png', 320, 240)])";
    write(&mut client, "report.py", report);
    let outcome = client.call("shell", json!({ "command": "python3 report.py && head -c 5 report.pdf" }));
    assert_installs(&outcome, &["seaborn", "plotly", "reportlab"]);
    assert_eq!(outcome["stdout"], "%PDF-");
}

#[test]
fn a_small_web_app() {
    let home = Home::new().online();
    let mut client = client_under(&home, "extends = 'standard'");
    let app = "from fastapi import FastAPI
app = FastAPI()
@app.get('/double/{n}')
def double(n: int):
    return {'n': 2 * n}
";
    let test = "from fastapi.testclient import TestClient
from app import app
def test_double():
    assert TestClient(app).get('/double/2').json() == {'n': 4}
";
    write(&mut client, "app.py", app);
    write(&mut client, "test_app.py", test);
    write(&mut client, "requirements.txt", "fastapi\nuvicorn\npytest\n");
    let mut shell =
        |command| succeeded(client.call("shell", json!({ "command": command, "session": "web" })));
    assert_installs(&shell("pip install -r requirements.txt"), &["fastapi", "uvicorn", "pytest"]);
    // The test client needs a package that FastAPI does not depend on.
    assert_has(&shell("pytest -q")["stdout"], "1 passed");
    shell("uvicorn app:app --port 8000 >server.log 2>&1 &");
    let asked = shell("curl -s --retry 30 --retry-delay 1 --retry-connrefused localhost:8000/double/21");
    assert_eq!(asked["stdout"], r#"{"n":42}"#);
}

mod toolchains {
    use super::*;

    #[test]
    fn a_typescript_project() {
        let home = Home::new().online();
        let mut client = home.mcp(&[]);
        let test = "import { expect, test } from 'vitest'\nimport { add } from './add'
test('adds', () => expect(add(1, 2)).toBe(3))";
        write(&mut client, "src/add.ts", "export const add = (a: number, b: number): number => a + b");
        write(&mut client, "src/add.test.ts", test);
        write(&mut client, "vitest.config.mts", "export default { test: { include: ['src/*.test.ts'] } }");
        write(&mut client, "package.json", r#"{ "type": "module", "scripts": { "test": "vitest run" } }"#);
        let mut shell = |command| succeeded(client.call("shell", json!({ "command": command })));
        assert_installs(&shell("npx tsc --strict --outDir dist src/add.ts"), &["typescript"]);
        let run = shell(r#"node -e "import('./dist/add.js').then(({ add }) => console.log(add(20, 22)))""#);
        assert_eq!(run["stdout"], "42\n");
        assert_installs(&shell("npm install -D vitest@3"), &["vitest"]);
        assert_has(&shell("npm test")["stdout"], "1 passed");
    }

    #[test]
    fn a_package_that_needs_its_install_script_names_one_that_works() {
        let home = Home::new().online();
        let mut client = home.mcp(&[]);
        let failed =
            client.call("shell", json!({ "command": r#"npm i sqlite3@5 && node -e "require('sqlite3')""# }));
        assert_has(&failed["denials"][0]["hint"], "libsql or sql.js for sqlite3");
        let other = r#"npm i -s libsql && node -p "new (require('libsql'))(':memory:').prepare('select 7 n').get().n""#;
        assert_eq!(client.shell(other), "7\n");
    }
}

#[test]
fn a_wheel_of_ones_own() {
    let home = Home::new().online();
    let mut client = client_under(&home, "extends = 'standard'");
    let project = "[project]\nname = 'own'\nversion = '1'\ndescription = ''
[build-system]\nrequires = ['flit_core']\nbuild-backend = 'flit_core.buildapi'";
    write(&mut client, "own/pyproject.toml", project);
    write(&mut client, "own/own.py", "");
    let built = client.shell("cd own && pip install -q build && python3 -m build >&2 && ls dist");
    assert_eq!(built, "own-1-py2.py3-none-any.whl\nown-1.tar.gz\n");
}
