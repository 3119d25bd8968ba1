"""Calls and files over one kept-alive HTTP connection. As on the socket, encoding and parsing are not timed."""

from __future__ import annotations

import io
import json
import os
import re
import socket
import time
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from .client import WHOLE, Client, Json, encode
from .lab import Lab
from .process import read_some, timed
from .results import Failure

LISTEN = '[http]\nlisten = "127.0.0.1:0"'


class Rest(Client):
    def __init__(self, lab: Lab, token: str = "") -> None:
        status = json.loads(timed([lab.sandboxctl, "--socket", lab.daemon.socket, "status", "--json"])[1])
        address = ("127.0.0.1", int(status["http"].rpartition(":")[2]))
        connection = lab.cleanup.enter_context(socket.create_connection(address))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._connection = connection
        super().__init__(connection.fileno(), connection.fileno())
        token = token or Path(os.environ["SANDBOXD_STATE_DIR"], "http-token").read_text().strip()
        self._headers = (
            f"Host: localhost\r\nAuthorization: Bearer {token}\r\n"
            "Content-Type: application/json\r\nAccept: application/json, text/event-stream\r\n"
        )

    def post(self, path: str, message: Json) -> tuple[float, Json]:
        body = encode(message)
        request = f"POST {path} HTTP/1.1\r\n{self._headers}Content-Length: {len(body)}\r\n\r\n".encode() + body
        reply = b""
        start = time.perf_counter()
        self.send(request)
        while chunk := read_some(self._reader):
            seconds = time.perf_counter() - start
            reply += chunk
            head, blank, body = reply.partition(b"\r\n\r\n")
            length = re.search(rb"content-length: (\d+)", head)
            if blank and not (length and head.startswith(b"HTTP/1.1 200")):
                raise Failure(f"unexpected reply: {reply[:300]!r}")
            if length and len(body) == int(length[1]):
                return seconds, json.loads(body)
        raise Failure("the server closed the connection")

    def call(self, tool: str, each: Sequence[Json]) -> tuple[float, list[Json]]:
        (arguments,) = each
        seconds, result = self.post(f"/api/v1/tools/{tool}", arguments)
        return seconds, [result]


class Streamable(Rest):
    def call(self, tool: str, each: Sequence[Json]) -> tuple[float, list[Json]]:
        (arguments,) = each
        params = {"name": tool, "arguments": arguments, "_meta": WHOLE}
        seconds, reply = self.post("/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
        return seconds, [reply.get("result", reply)]


class Files(Rest):
    """Moves whole files between this machine's disk and a workspace."""

    def upload(self, source: Path, url: str) -> float:
        start = time.perf_counter()
        self.send(f"PUT {url} HTTP/1.1\r\n{self._headers}Content-Length: {source.stat().st_size}\r\n\r\n".encode())
        with source.open("rb") as file:
            self._connection.sendfile(file)
        self._receive(io.BytesIO())
        return time.perf_counter() - start

    def download(self, url: str, target: Path) -> float:
        start = time.perf_counter()
        self.send(f"GET {url} HTTP/1.1\r\n{self._headers}\r\n".encode())
        with target.open("wb") as file:
            self._receive(file)
        return time.perf_counter() - start

    def delete(self, url: str) -> None:
        self.send(f"DELETE {url} HTTP/1.1\r\n{self._headers}\r\n".encode())
        self._receive(io.BytesIO())

    def _receive(self, body: BinaryIO) -> None:
        head, _, start = read_some(self._reader).partition(b"\r\n\r\n")
        length = re.search(rb"content-length: (\d+)", head)
        if not length or not head.startswith(b"HTTP/1.1 200"):
            raise Failure(f"unexpected reply: {head[:100]!r} {start[:200]!r}")
        left = int(length[1]) - body.write(start)
        buffer = memoryview(bytearray(1 << 20))
        while left:
            count = self._connection.recv_into(buffer, min(left, len(buffer)), socket.MSG_WAITALL)
            if not count:
                raise Failure("the server closed the connection")
            left -= body.write(buffer[:count])
