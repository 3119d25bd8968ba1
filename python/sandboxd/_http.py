"""Calls over HTTP, to a daemon's `/mcp`."""

from __future__ import annotations

import json
import os
import select
import socket
import ssl
from contextlib import suppress
from functools import cache
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from urllib.parse import urlencode, urlsplit

from ._mcp import VERSION, ToolCall
from ._results import Result, SandboxError
from ._steps import Steps, blocking

MAX_IDLE = 8
CONNECT_TIMEOUT = 30

# By scheme, host and port.
_idle: dict[tuple[str, str, int | None], list[HTTPConnection]] = {}
os.register_at_fork(after_in_child=_idle.clear)

_tls = cache(ssl.create_default_context)


class HttpTransport:
    def __init__(self, url: str, token: str | None, pins: dict[str, str]) -> None:
        parts = urlsplit(url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.query or parts.username:
            raise ValueError("`url` must be like http://127.0.0.1:8080, with no query or password")
        token = (token or os.environ.get("SANDBOXD_TOKEN", "")).strip()
        if not token or not (token.isascii() and token.isprintable()):
            raise ValueError("`url` needs a token on one line: give `token`, or set SANDBOXD_TOKEN")
        self._origin = (parts.scheme, parts.hostname, parts.port)
        self._name = f"{parts.scheme}://{parts.netloc}"
        # A load balancer finds the workspace's replica by the query.
        self._target = parts.path.rstrip("/").removesuffix("/mcp") + "/mcp" + (f"?{urlencode(pins)}" if pins else "")
        self._headers = {
            "Authorization": f"Bearer {token}",
            "Accept": "application/json, text/event-stream",
            "Content-Type": "application/json",
            "MCP-Protocol-Version": VERSION,
            "Mcp-Method": "tools/call",
        }

    def call(self, call: ToolCall) -> Steps[Result]:
        try:
            connection = self._take_idle() or (yield from blocking(self._connect))
            yield from self._exchange(connection, call)
        except (OSError, HTTPException) as error:
            raise SandboxError(f"no answer from the daemon at {self._name}: {error}") from error
        if not call.result:
            raise SandboxError(f"the daemon at {self._name} closed the connection during the call")
        return call.result

    def _take_idle(self) -> HTTPConnection | None:
        with suppress(KeyError, IndexError):
            while True:
                connection = _idle[self._origin].pop()
                poller = select.poll()
                poller.register(connection.sock, select.POLLIN)
                if not poller.poll(0):
                    return connection
                connection.close()
        return None

    def _connect(self) -> HTTPConnection:
        scheme, host, port = self._origin
        connection: HTTPConnection
        if scheme == "https":
            connection = HTTPSConnection(host, port or 443, timeout=CONNECT_TIMEOUT, context=_tls())
        else:
            connection = HTTPConnection(host, port or 80, timeout=CONNECT_TIMEOUT)
        connection.connect()
        connection.sock.settimeout(None)
        # A call that was cancelled must not connect again.
        connection.auto_open = False
        return connection

    def _exchange(self, connection: HTTPConnection, call: ToolCall) -> Steps[None]:
        def post() -> HTTPResponse:
            connection.request("POST", self._target, call.request, {**self._headers, "Mcp-Name": call.tool})
            return connection.getresponse()

        stream = connection.sock
        is_reusable = False
        try:
            response = yield from blocking(post)
            if response.headers.get_content_type() == "text/event-stream":
                while line := (yield from blocking(response.readline)):
                    if line.startswith(b"data:") and line[5:].strip():
                        yield from call.receive(line[5:])
            else:
                body = yield from blocking(response.read)
                if response.status != 200:
                    self._check_is_mcp_error(response, body)
                yield from call.receive(body)
            is_reusable = connection.sock is not None
        finally:
            idle = _idle.setdefault(self._origin, [])
            if is_reusable and len(idle) < MAX_IDLE:
                idle.append(connection)
            else:
                # This cancels the run, and wakes a thread that waits for it.
                with suppress(OSError):
                    socket.socket.shutdown(stream, socket.SHUT_RDWR)
                connection.close()

    def _check_is_mcp_error(self, response: HTTPResponse, body: bytes) -> None:
        """Any other is from the checks before MCP, or from a proxy."""
        start = f"the daemon at {self._name} answered {response.status}"
        try:
            reply = json.loads(body)
            if "jsonrpc" in reply:
                return
            error = reply["error"]
        except (ValueError, KeyError, TypeError):
            raise SandboxError(f"{start} {response.reason}") from None
        raise SandboxError(f"{start}: {error}" + (f"\nhint: {reply['hint']}" if reply.get("hint") else ""))
