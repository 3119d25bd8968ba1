//! Well-known packages from the real registries.

mod jobs;

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::*;

/// A client under `policy`. What the host's own Python has would count as installed, so it is covered.
fn client_under(home: &Home, policy: &str) -> Client {
    let sites = home.python(&[], "import site; print(*site.getsitepackages())").ok();
    let filled =
        sites.split_whitespace().filter(|site| site.starts_with("/usr/") && Path::new(site).exists());
    let mounts = Vec::from_iter(filled.map(|site| format!("--mount={}:{site}", home.folder("empty"))));
    let policy = format!("--policy={}", home.policy_file(policy));
    home.mcp(&Vec::from_iter(mounts.iter().chain([&policy]).map(String::as_str)))
}

/// Asserts that a call succeeded, and has these among its `installed`.
#[track_caller]
fn assert_installs(outcome: &Value, names: &[&str]) {
    let installed = succeeded(outcome.clone())["installed"].to_string();
    for name in names {
        assert!(
            ["==", "@"].iter().any(|joint| installed.contains(&format!("\"{name}{joint}"))),
            "{outcome:#}"
        );
    }
}

#[test]
fn imports_bring_the_right_distributions() {
    let home = Home::new().online();
    let code = "import yaml, bs4, dateutil.parser\nfrom PIL import Image\nyaml.safe_load('a: 1')";
    let outcome = python(&mut client_under(&home, "extends = 'standard'"), code);
    assert_installs(&outcome, &["pyyaml", "beautifulsoup4", "python-dateutil", "pillow"]);
    assert_eq!(outcome["result"], json!({ "a": 1 }));
}

#[test]
fn a_picture_is_2000_pixels_and_1_mib_and_all_are_2_mib() {
    // Noise does not compress, and a colour profile makes up the exact size.
    const SIZED: &str = "import io, random
from PIL import Image
def sized(size, seed):
    noise = random.Random(seed).randbytes(1_100_000)
    image, padding = Image.frombytes('L', (1000, 1000), noise), 40_000
    for _ in range(10):
        image.info['icc_profile'] = noise[:padding]
        image.save(saved := io.BytesIO(), 'PNG')
        if saved.tell() == size:
            return image
        padding += size - saved.tell()
";
    let home = Home::new().online();
    let mut client = home.mcp(&[]);
    let mut draw = |code| draw(&mut client, &format!("{SIZED}{code}"), None);
    let sizes = draw("Image.new('L', (2000, 1)), Image.new('L', (1, 2001)), sized((1 << 20) + 1, 0)").1;
    assert_eq!(sizes, [[2000, 1], [1, 2000], [666, 666]]);
    let (outcome, sizes) = draw("sized(1 << 20, 0), sized(1 << 20, 1)");
    assert_eq!((&outcome["logs"], sizes), (&json!([]), vec![[1000, 1000]; 2]));
    let (outcome, sizes) = draw(
        "(dot := Image.new('L', (1, 1))).save(saved := io.BytesIO(), 'PNG')
sized(1 << 20, 0), sized((1 << 20) + 1 - saved.tell(), 1), dot",
    );
    assert_eq!((sizes.len(), &outcome["result"][2]), (2, &json!("<image left out>")));
    assert_has(&outcome["logs"], "a picture was left out: a call returns at most 8, of 2 MiB in all");
}

#[test]
fn npm_packages_and_their_commands_work() {
    let home = Home::new().online();
    let mut client = home.mcp(&[]);
    let code =
        "import { z } from 'npm:zod@3'\nconst _ = require('lodash')\n_.chunk([z.number().parse(1), 2], 1)";
    let outcome = client.call("run_typescript", json!({ "code": code }));
    assert_installs(&outcome, &["zod", "lodash"]);
    assert_eq!(outcome["result"], json!([[1], [2]]));
    succeeded(install(&mut client, "npm", "semver@7"));
    assert_eq!(client.shell("semver --increment minor 1.2.3"), "1.3.0\n");
}

/// One test, so that the large libraries are installed once.
#[test]
fn data_work() {
    let home = Home::new().online();
    let mut client = client_under(&home, "extends = 'standard'");
    let imports = "import os, numpy, pandas, sklearn\nfrom matplotlib.figure import Figure";
    assert_installs(&python(&mut client, imports), &["numpy", "pandas", "scikit-learn", "matplotlib"]);
    assert_installs(&python(&mut client, "import cv2"), &["opencv-python-headless"]);

    let mut strict =
        client_under(&home, "packages.preload = ['numpy', 'pandas', 'scikit-learn', 'matplotlib']");
    nothing_is_denied(&mut strict);
    values_are_natural_json(&mut strict);
    pictures_come_once_and_within_the_cap(&mut strict);
}

/// A successful call's result object, and the width and height of each of its images.
#[track_caller]
fn draw(client: &mut Client, code: &str, session: Option<&str>) -> (Value, Vec<[u32; 2]>) {
    let arguments = json!({ "code": code, "session": session });
    let call = json!({ "name": "run_python", "arguments": arguments, "_meta": { "sandboxd/whole": true } });
    let mut reply = client.request("tools/call", call)["result"].take();
    let sizes = reply["content"].as_array().unwrap()[1..].iter().map(|block| {
        assert_eq!((&block["type"], &block["mimeType"]), (&json!("image"), &json!("image/png")));
        let png = BASE64_STANDARD.decode(block["data"].as_str().unwrap()).unwrap();
        assert!(png.len() <= 1 << 20);
        [16, 20].map(|at| u32::from_be_bytes(png[at..at + 4].try_into().unwrap()))
    });
    let sizes = sizes.collect();
    (succeeded(reply["structuredContent"].take()), sizes)
}

fn nothing_is_denied(client: &mut Client) {
    let code = "import numpy as np, pandas as pd, matplotlib.pyplot as plt
from sklearn.ensemble import RandomForestClassifier
from sklearn.cluster import KMeans
frame = pd.DataFrame({'x': np.arange(40.0), 'big': np.arange(40) >= 20})
forest = RandomForestClassifier(8, n_jobs=-1, random_state=0).fit(frame[['x']].values, frame.big)
KMeans(2, n_init=1).fit(frame[['x']])
frame.plot(y='x')
[forest.predict([[1], [38]]), np.linalg.inv(np.eye(200) * 2)[0, 0]]";
    let (outcome, images) = draw(client, code, None);
    assert_eq!((&outcome["result"], images.len()), (&json!([[false, true], 0.5]), 1));
    assert_eq!(denied(&outcome), [""; 0]);
    assert_eq!(draw(client, "1", None).1.len(), 0);
}

fn values_are_natural_json(client: &mut Client) {
    let table = |columns: Value, data: Value| json!({ "columns": columns, "data": data, "total_rows": data.as_array().unwrap().len() });
    for (code, expected) in [
        ("import numpy as np, pandas as pd", Value::Null),
        (
            "np.int64(2**62), np.float32(.5), np.bool_(1), np.nan, np.longdouble(2)",
            json!([1u64 << 62, 0.5, true, null, 2.0]),
        ),
        ("{np.int8(1): np.array([[1, np.inf]])}", json!({ "1": [[1.0, null]] })),
        ("np.array(['2024-01-02', 'NaT'], 'datetime64[ns]')", json!(["2024-01-02T00:00:00", null])),
        ("pd.Timestamp('2024-01-02'), pd.NA, pd.NaT", json!(["2024-01-02T00:00:00", null, null])),
        ("pd.Series({'b': 1, 'a': 2})", json!({ "b": 1, "a": 2 })),
        (
            "pd.Series([1, 2], ['a', 'a'], name='n')",
            table(json!(["index", "n"]), json!([["a", 1], ["a", 2]])),
        ),
        (
            "pd.DataFrame({'n': [1, 2], 's': ['x', None]})",
            table(json!(["n", "s"]), json!([[1, "x"], [2, null]])),
        ),
        ("pd.DataFrame({'n': [1]}, [2024])", table(json!(["index", "n"]), json!([[2024, 1]]))),
        (
            "pd.DataFrame({'k': ['a', 'a'], 'n': [1, 2]}).groupby('k').sum()",
            table(json!(["k", "n"]), json!([["a", 3]])),
        ),
    ] {
        assert_eq!(draw(client, code, Some("s")).0["result"], expected, "{code}");
    }
    let code = "[kind(range(rows)) for kind in (pd.DataFrame, pd.Series) for rows in (1000, 1001)]";
    let mut outcome = draw(client, code, Some("s")).0;
    assert_has(&outcome["notice"], "only the first 1000 rows of 2 tables of up to 1001 rows");
    let long = outcome["result"].take();
    for (place, total) in [(0, 1000), (1, 1001), (3, 1001)] {
        assert_eq!(
            (long[place]["data"].as_array().unwrap().len(), &long[place]["total_rows"]),
            (1000, &json!(total))
        );
    }
    assert_eq!((long[2].as_object().unwrap().len(), &long[2]["999"]), (1000, &json!(999)));
    let cut = draw(client, "import pandas\npandas.DataFrame({'n': range(1500)})", None).0;
    assert_has(&cut["notice"], "only the first 1000 rows of a table of 1500 rows. For the rest, return");
    let whole = draw(client, "pd.DataFrame({'n': range(1500)}).to_dict('list')", Some("s")).0;
    assert_eq!((&whole["result"]["n"][1499], &whole["notice"]), (&json!(1499), &Value::Null));
}

fn pictures_come_once_and_within_the_cap(client: &mut Client) {
    let mut draw = |code| draw(client, code, Some("s"));
    for (code, count) in [
        ("import os, matplotlib.pyplot as plt\nfrom PIL import Image", 0),
        ("figure, axes = plt.subplots(); axes.plot([1, 2]); plt.show(); figure", 1),
        ("1", 0),
        ("plt.plot([1]); plt.figure(); plt.plot([2, 1])", 2),
        ("image = Image.new('RGB', (3, 2)); image.show(); image", 1),
        ("image.show(); image.putpixel((0, 0), 255); image.show()", 2),
        ("plt.title(r'$\\bad$'); plt.figure(); plt.plot([1])", 1),
    ] {
        assert_eq!(draw(code).1.len(), count, "{code}");
    }
    assert_eq!(draw("1").0["logs"], json!([]));
    let (outcome, sizes) = draw("{'wide': Image.new('CMYK', (4000, 10))}");
    assert_eq!((&outcome["result"], sizes), (&json!({ "wide": "<image 1>" }), vec![[2000, 5]]));
    assert!(draw("plt.figure(figsize=(300, 2)); plt.plot([1])").1[0][0] <= 2000);
    assert!(draw("Image.frombytes('RGB', (900, 900), os.urandom(900 * 900 * 3))").1[0][0] < 900);
    let (outcome, sizes) = draw("[Image.new('L', (n, 1)) for n in range(1, 10)]");
    assert_eq!((sizes.len(), &outcome["result"][8]), (8, &json!("<image left out>")));
    assert_has(&outcome["logs"], "a picture was left out");
}
