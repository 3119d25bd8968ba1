//! What the runners give a program on every kind of start: its input, its process pools and its returned values.

use crate::support::*;

#[test]
fn standard_input_is_a_file_that_can_be_sized_and_read_again() {
    let python = "import os, sys
whole = os.read(0, os.fstat(0).st_size).decode()
sys.stdin.seek(0)
print(whole, sys.stdin.read(), open('/dev/stdin').read())";
    let javascript = "const fs = require('fs'), whole = Buffer.alloc(fs.fstatSync(0).size);
fs.readSync(0, whole, 0, whole.length, 0);
let streamed = '';
for await (const chunk of process.stdin) streamed += chunk;
console.log(`${whole}`, streamed, fs.readFileSync('/dev/stdin', 'utf8'))";
    let shell = "test -f /dev/stdin && ! echo 2>&- >&0 && echo $(head -c $(stat -Lc %s /dev/stdin)) $(</dev/stdin){,}";
    for start in Start::ALL {
        let mut run = Started::new(start, "");
        for (tool, mut arguments) in [
            ("execute_code", json!({ "language": "python", "code": python })),
            ("execute_code", json!({ "language": "node", "code": javascript })),
            ("shell", json!({ "command": shell })),
        ] {
            arguments["stdin"] = json!("né");
            assert_eq!(succeeded(run.call(tool, arguments))["stdout"], "né né né\n", "{start:?}");
        }
    }
}

#[test]
fn standard_input_counts_towards_the_disk_limit() {
    let mut run = Started::new(Start::Cold, "limits.disk = '1MiB'");
    let mut count = |bytes| run.call("shell", json!({ "command": "wc -c", "stdin": "x".repeat(bytes) }));
    assert_eq!(succeeded(count(600_000))["stdout"], "600000\n");
    assert_failed(&count(2 << 20), "setup_failed", "counts towards limits.disk");
}

#[test]
fn closed_files_and_spent_generators_leave_an_exit_nothing_to_do() {
    let mut run = Started::new(Start::Cold, "");
    let code = "import logging, os
from _sandboxd.ending import Ending
end = Ending()
with open('closed', 'w') as closed: rows = list(row for row in 'ab')
before = end.is_nothing_left()
left_open = open('open', 'w')
[before, end.is_nothing_left()]";
    assert_eq!(run.python(code), json!([true, false]));
}

mod toolchains {
    use super::*;

    #[test]
    fn a_pool_runs_a_sessions_own_function_under_the_newest_python() {
        let home = crate::parked::home_with_python("3.14");
        let mut client = home.mcp(&[]);
        let mut call =
            |code: &str| succeeded(client.call("run_python", json!({ "code": code, "session": "s" })));
        assert_eq!(
            call("import sys\ndef double(n): return n * 2\nsys.version_info[:2]")["result"],
            json!([3, 14])
        );
        let pool = "from concurrent.futures import ProcessPoolExecutor
with ProcessPoolExecutor(2) as pool: doubled = list(pool.map(double, [1, 2]))
doubled";
        assert_eq!(call(pool)["result"], json!([2, 4]));
    }
}

mod online {
    use super::*;

    #[test]
    fn the_values_of_data_libraries_keep_every_row_and_digit() {
        let home = Home::new().online();
        let mut client = home.mcp_under("packages.preload = ['pandas', 'polars']");
        let table = r#"{"columns":["n","wait"],"data":[[1,5e-07],[2,null]],"total_rows":2}"#;
        for (code, expected) in [
            ("import datetime, numpy as np, pandas as pd, polars as pl", "null"),
            (
                "pd.Timedelta(500), np.timedelta64(500, 'ns'), np.array([500], 'm8[ns]')",
                "[5e-07,5e-07,[5e-07]]",
            ),
            (
                "pd.Timedelta(hours=1), np.timedelta64(1, 'h'), datetime.timedelta(hours=1)",
                "[3600.0,3600.0,3600.0]",
            ),
            ("pd.Timedelta(days=365, nanoseconds=1)", "31536000.000000001"),
            (
                "[kind('2024-01-02T03:04:05.000000006') for kind in (pd.Timestamp, np.datetime64)]",
                r#"["2024-01-02T03:04:05.000000006","2024-01-02T03:04:05.000000006"]"#,
            ),
            ("pd.Series(['a', 'b'], [1, '1'])", r#"[[1,"a"],["1","b"]]"#),
            (
                "frame = pl.DataFrame({'n': [1, 2], 'wait': pl.Series([500, None]).cast(pl.Duration('ns'))}); frame",
                table,
            ),
            ("frame.lazy()", table),
            ("pd.DataFrame({'n': [1, 2], 'wait': pd.to_timedelta([500, None])})", table),
            ("pl.Series([1_000_000_006]).cast(pl.Datetime('ns'))", r#"["1970-01-01T00:00:01.000000006"]"#),
        ] {
            let result = succeeded(client.call("run_python", json!({ "code": code, "session": "s" })));
            assert_eq!(result["result"], serde_json::from_str::<Value>(expected).unwrap(), "{code}");
        }
    }
}
