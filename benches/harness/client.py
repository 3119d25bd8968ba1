"""Newline-delimited JSON over two descriptors. Encoding and parsing are outside the timed part."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Sequence
from typing import Any

from .process import read_some
from .results import Failure

Json = dict[str, Any]

# Asks for results as a program gets them, and not cut for a model.
WHOLE = {"sandboxd/whole": True}


class Client:
    def __init__(self, reader: int, writer: int) -> None:
        self._reader, self._writer = reader, writer
        self._unread = b""
        self._last_id = 0

    def send(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(self._writer, rest) :]

    def receive(self) -> bytes:
        while b"\n" not in self._unread:
            chunk = read_some(self._reader)
            if not chunk:
                raise Failure("the server closed the connection")
            self._unread += chunk
        line, _, self._unread = self._unread.partition(b"\n")
        return line

    def _requests(self, method: str, each: Sequence[Json]) -> tuple[float, list[Json]]:
        """Sends all at once. No progress is asked for, so every line that comes back is a reply."""
        ids = range(self._last_id + 1, self._last_id + 1 + len(each))
        self._last_id = ids[-1]
        data = b"".join(encode({"jsonrpc": "2.0", "id": n, "method": method, "params": p}) for n, p in zip(ids, each))
        start = time.perf_counter()
        self.send(data)
        lines = [self.receive() for _ in ids]
        seconds = time.perf_counter() - start
        results = {}
        for reply in map(json.loads, lines):
            if "result" not in reply or reply["id"] not in ids:
                raise Failure(f"unexpected reply: {str(reply)[:300]}")
            results[reply["id"]] = reply["result"]
        return seconds, [results[n] for n in ids]

    def initialized(self) -> Client:
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}
        self._requests("initialize", [hello])
        self.send(encode({"jsonrpc": "2.0", "method": "notifications/initialized"}))
        return self

    def tools(self) -> list[Json]:
        """Not timed, so it can pass over notifications."""
        self.send(encode({"jsonrpc": "2.0", "id": "list", "method": "tools/list"}))
        while (reply := json.loads(self.receive())).get("id") != "list":
            pass
        return list(reply["result"]["tools"])

    def call(self, tool: str, each: Sequence[Json]) -> tuple[float, list[Json]]:
        """One call for each set of arguments: the time until the last reply, and the results in order."""
        calls = [{"name": tool, "arguments": arguments, "_meta": WHOLE} for arguments in each]
        return self._requests("tools/call", calls)


def encode(message: object) -> bytes:
    return json.dumps(message).encode() + b"\n"
