"""A small shop's MCP server, some of it in Chinese. Usage: shop.py PNG, in base64."""

import json
import sys

DAY = {"type": "string", "format": "date"}
ORDERS = [
    {"day": f"2026-03-{1 + n % 28:02}", "city": ["北京", "上海", "深圳"][n % 3], "total": 10 + 5 * (n % 3 == 1)}
    for n in range(600)
]


def tool(name, description, **properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {"name": name, "description": description, "inputSchema": schema}


TOOLS = [
    tool("list-orders", "List the orders since a day, each with its city and total.", since=DAY),
    tool("查询天气", "查询某个城市某一天的天气情况", 城市={"type": "string"}, 日期=DAY),
    tool("查询库存", "查询商品的库存数量"),
    tool("city_map", "Draw a map of a city.", city={"type": "string"}),
]


def call(name, arguments):
    if name == "city_map":
        return [{"type": "text", "text": "A map"}, {"type": "image", "data": sys.argv[1], "mimeType": "image/png"}]
    if name == "list-orders":
        answer = [order for order in ORDERS if order["day"] >= arguments["since"]]
    else:
        answer = {"天气": "雨" if arguments == {"城市": "上海", "日期": "2026-03-15"} else "晴"}
    return [{"type": "text", "text": json.dumps(answer)}]


for request in map(json.loads, sys.stdin.buffer):
    params = request.get("params", {})
    if request["method"] == "initialize":
        server = {"name": "shop", "version": "1"}
        reply = {"result": {"protocolVersion": "2025-06-18", "serverInfo": server, "capabilities": {"tools": {}}}}
    elif request["method"] == "tools/list":
        reply = {"result": {"tools": TOOLS}}
    elif request["method"] == "tools/call":
        reply = {"result": {"content": call(params["name"], params["arguments"])}}
    else:
        reply = {"error": {"code": -32601, "message": "unknown method"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
