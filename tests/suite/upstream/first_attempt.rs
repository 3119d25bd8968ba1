//! A question answered through code mode by someone who has read only `tools/list`. No call may be wasted.

use super::*;
use crate::notebook::{DOT, with_pictures};

/// Which city has bought most since 15 March, what was its weather that day, and where is it?
#[test]
fn a_question_is_answered_without_a_wasted_call() {
    let home = Home::new();
    let script = home.write("shop/shop.py", include_str!("shop.py"));
    configure(&home, json!({ "shop": { "command": "/usr/bin/python3", "args": [script, DOT] } }));
    let mut client = home.mcp(&[]);
    assert_has(&client.tools(), "tools of shop");

    let mut imports = Vec::new();
    for (query, name) in [("orders by city", "list_orders"), ("上海的天气", "查询天气"), ("map", "city_map")]
    {
        let found = succeeded(client.call_for_model("search_tools", json!({ "query": query })));
        let (import, _) = found["matches"][0]["python"].as_str().unwrap().split_once("; ").unwrap();
        assert_eq!(import, format!("from servers.shop import {name}"), "{found:#}");
        imports.push(import.to_owned());
    }
    let code = imports.join("\n")
        + "
from collections import Counter
from datetime import date
day, totals = date(2026, 3, 15), Counter()
for order in await list_orders(since=day):
    totals[order['city']] += order['total']
[(city, _)] = totals.most_common(1)
{'city': city, **await 查询天气(城市=city, 日期=day), 'map': await city_map(city=city)}";
    let (answer, pictures) = with_pictures(&mut client, "run_python", json!({ "code": code }));
    let map = json!([{ "type": "text", "text": "A map" }, { "type": "image", "data": "<image 1>", "mimeType": "image/png" }]);
    assert_eq!(answer["result"], json!({ "city": "上海", "天气": "雨", "map": map }), "{answer:#}");
    assert_eq!(pictures, [DOT]);

    // The same in TypeScript, and for a program, which gets the data as it is.
    let code = "import { 查询天气, cityMap } from 'servers/shop';
        [await 查询天气({ 城市: '北京', 日期: new Date() }), await cityMap({ city: '北京' })]";
    let (answer, pictures) = with_pictures(&mut client, "run_typescript", json!({ "code": code }));
    assert_eq!(
        (&answer["result"], pictures),
        (&json!([{ "天气": "晴" }, map]), vec![DOT.to_owned()]),
        "{answer:#}"
    );
    assert_eq!(typescript(&mut client, code)[1][1]["data"], DOT);
    for query in ["天气", "气"] {
        let found = client.call("search_tools", json!({ "query": query, "detail": "name" }));
        assert_eq!(found["matches"], json!([{ "name": "shop__查询天气" }]));
    }
}
