"""An MCP server with OpenAPI's habits. Usage: odd.py stdio|http|PAGING

Over HTTP it stands behind a firewall that wants a User-Agent. /body and /stream are streamable, and /old is SSE.
"""

import json
import queue
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MODE = sys.argv[1]
UPDATE = {
    "type": "object",
    "properties": {
        "id": {"type": "integer"},
        "due": {"anyOf": [{"type": "string"}, {"type": "null"}]},
        "note": {"type": "string", "nullable": True},
        "level": {"type": "integer", "enum": [1, 2], "nullable": True},
        "owner": {"allOf": [{"$ref": "#/$defs/Name"}], "nullable": True},
        "title": {"$ref": "#/$defs/Name"},
    },
    "required": ["id"],
    "$defs": {"Name": {"type": "string"}},
}
TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in ("echo", "as_text", "zeros")]
TOOLS.append({"name": "update", "inputSchema": UPDATE})
# By cursor: a page, and the next cursor.
PAGES = {
    "empty": {None: (TOOLS, ""), "": (TOOLS, "")},
    "empty-refused": {None: (TOOLS, "")},
    "empty-first": {None: (TOOLS[:2], ""), "": (TOOLS[2:], None)},
    "circle": {None: (TOOLS[:1], "a"), "a": (TOOLS[1:2], "b"), "b": (TOOLS[2:], "a")},
}.get(MODE, {None: (TOOLS, None)})


def answer(request):
    method, params = request["method"], request.get("params") or {}
    reply = {"jsonrpc": "2.0", "id": request["id"]}
    if method == "initialize":
        me = {"name": "odd", "version": "1"}
        reply["result"] = {"protocolVersion": "2025-06-18", "serverInfo": me, "capabilities": {"tools": {}}}
    elif method == "tools/list" and params.get("cursor") in PAGES:
        reply["result"] = dict(zip(("tools", "nextCursor"), PAGES[params.get("cursor")]))
    elif method == "tools/call" and params["name"] == "as_text":
        text = json.dumps(params["arguments"], indent=1)
        reply["result"] = {"content": [{"type": "text", "text": text}], "structuredContent": None}
    elif method == "tools/call":
        value = {"all": [0] * params["arguments"]["count"]} if params["name"] == "zeros" else params["arguments"]
        reply["result"] = {"content": [], "structuredContent": value}
    else:
        reply["error"] = {"code": -32602, "message": "unknown"}
    return json.dumps(reply).replace("/canary", "\\/canary")


class Web(BaseHTTPRequestHandler):
    def start(self, status, kind):
        is_known = self.headers.get("User-Agent", "").startswith("sandboxd/")
        self.send_response(status if is_known else 403)
        self.send_header("Content-Type", kind)
        self.end_headers()
        return is_known

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "id" not in request or self.path == "/post":
            if self.start(202, "text/plain") and "id" in request:
                replies.put(answer(request))
        elif self.path == "/body":
            self.start(200, "application/json")
            self.wfile.write(answer(request).encode())
        else:
            self.start(200, "text/event-stream")
            self.wfile.write(f"data: {answer(request)}\n\n".encode())

    def do_GET(self):
        if self.start(200 if self.path == "/old" else 405, "text/event-stream") and self.path == "/old":
            self.wfile.write(b"event: endpoint\ndata: /post\n\n")
            while True:
                self.wfile.write(f"data: {replies.get()}\n\n".encode())


if MODE == "http":
    replies = queue.Queue()
    server = ThreadingHTTPServer(("127.0.0.1", 0), Web)
    print(f"port {server.server_port}.", file=sys.stderr, flush=True)
    server.serve_forever()
for message in map(json.loads, sys.stdin):
    if "id" in message:
        print(answer(message), flush=True)
