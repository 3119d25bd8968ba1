"""An MCP server whose tools answer with their arguments. Usage: server.py TOOLS, as JSON."""

import json
import sys

RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "listing", "version": "0"},
    },
    "tools/list": {"tools": json.loads(sys.argv[1])},
}

for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        result = RESULTS.get(request["method"])
        if request["method"] == "tools/call":
            result = {"content": [{"type": "text", "text": json.dumps(request["params"]["arguments"])}]}
        reply = {"result": result} if result else {"error": {"code": -32601, "message": "no such method"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
