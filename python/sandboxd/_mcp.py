"""A tool's call and its reply, as MCP messages."""

from __future__ import annotations

import json
from typing import Protocol, cast

from ._options import OnOutput
from ._results import Json, Result, SandboxError, UnknownTool
from ._steps import Callback, Steps

VERSION = "2026-07-28"
MAX_MESSAGE = 16 << 20
INVALID_PARAMS = -32602

_KEYS = {
    "io.modelcontextprotocol/protocolVersion": VERSION,
    "io.modelcontextprotocol/clientCapabilities": {},
    "sandboxd/whole": True,
}
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
_META = _encode(_KEYS)
_LIVE_META = _encode({**_KEYS, "progressToken": 1})


class ToolCall:
    """A transport sends `request`, and passes each message to `receive` until there is a `result`."""

    def __init__(self, tool: str, arguments: Json, on_output: OnOutput | None) -> None:
        meta = _LIVE_META if on_output else _META
        params = f'{{"name":"{tool}","arguments":{_encode(arguments)},"_meta":{meta}}}'
        self.tool = tool
        self.request = f'{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}\n'.encode()
        if len(self.request) >= MAX_MESSAGE:
            raise SandboxError(f"the call is over {MAX_MESSAGE >> 20} MiB; write large data to a file instead")
        self.result: Result | None = None
        self._on_output = on_output
        self._had_output = False

    def receive(self, line: bytes | bytearray) -> Steps[None]:
        message = _decode(line)
        if "error" in message:
            error = message["error"]
            raise (UnknownTool if error["code"] == INVALID_PARAMS else SandboxError)(error["message"])
        if "result" in message:
            self.result = Result(message["result"]["structuredContent"], message["result"]["content"])
            if self._on_output and not self._had_output:
                yield from _show_output(self.result, self._on_output)
            return
        params = message.get("params", {})
        stream = params.get("_meta", {}).get("sandboxd/stream")
        if stream and self._on_output:
            self._had_output = True
            yield Callback(self._on_output, stream, params["message"])


def _show_output(result: Result, on_output: OnOutput) -> Steps[None]:
    """A short call's output comes only in its result."""
    for stream, text in [("stdout", result.stdout), ("stderr", result.stderr)]:
        if text:
            yield Callback(on_output, stream, text)


class Transport(Protocol):
    def call(self, call: ToolCall) -> Steps[Result]:
        """Closing the generator cancels the call."""


def _decode(line: bytes | bytearray) -> Json:
    try:
        return cast(Json, json.loads(line.decode(errors="replace")))
    except json.JSONDecodeError as error:
        raise SandboxError(f"the reply is not from sandboxd, or was cut off: {error}") from None
    except ValueError:
        # `int` refuses text of over 4,300 digits.
        from decimal import Decimal

        return cast(Json, json.loads(line, parse_int=lambda digits: int(Decimal(digits))))
