"""What calls return and raise."""

from __future__ import annotations

import binascii
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

Json = dict[str, Any]
Outcome = Literal["ok", "error", "timeout", "memory", "disk", "cpu_time", "cancelled", "refused", "setup_failed"]


class Denial(NamedTuple):
    """Something that the sandbox refused, and what would allow it."""

    kind: str
    target: str
    hint: str


class Image(NamedTuple):
    """A picture that the code showed or returned."""

    mime_type: str
    data: bytes

    def __repr__(self) -> str:
        return f"<Image {self.mime_type}, {len(self.data)} bytes>"

    def _repr_png_(self) -> bytes | None:
        """Has a notebook show it."""
        return self.data if self.mime_type == "image/png" else None


class Entry(NamedTuple):
    """One entry of a folder. Only a file has a size."""

    path: str
    type: Literal["file", "directory", "symlink", "other"]
    size: int | None = None


class Case:
    """What came of one of `execute_code`'s cases."""

    verdict: Literal["ok", "wrong", "error", "timeout", "cpu_time", "memory", "skipped"]
    cpu_ms: float = 0
    peak_memory_bytes: int = 0
    stdout: str = ""
    stderr: str = ""
    exit_code: int | None = None
    error: str | None = None

    def __init__(self, keys: Json) -> None:
        self.truncated: dict[str, int] = {}
        vars(self).update(keys)

    def __repr__(self) -> str:
        return f"<Case {self.verdict}>"


class Result:
    """The result object of a call, with a default for each key that it lacks. `raw` is the object as it came."""

    success: bool
    outcome: Outcome
    run_id: str
    result: Any = None
    stdout: str = ""
    stderr: str = ""
    exit_code: int | None = None
    error: str | None = None
    errno: str | None = None
    notice: str | None = None
    duration_ms: float = 0
    cpu_ms: float = 0
    peak_memory_bytes: int = 0
    files_omitted: int = 0
    tool_calls: int = 0
    passed: int | None = None

    def __init__(self, raw: Json, blocks: Sequence[Json] = ()) -> None:
        self.logs: list[str] = []
        self.files: list[str] = []
        self.installed: list[str] = []
        self.truncated: dict[str, int] = {}
        vars(self).update(raw)
        self.raw = raw
        if self.logs:
            self.stdout = "\n".join(self.logs) + "\n"
        self.denials = [Denial(each["kind"], each["target"], each["hint"]) for each in raw.get("denials", ())]
        self.cases = [Case(each) for each in raw.get("cases", ())]
        self.images = [
            Image(block["mimeType"], binascii.a2b_base64(block["data"])) for block in blocks if block["type"] == "image"
        ]

    def check(self) -> Result:
        """Returns the result if the call succeeded, and else raises `SandboxError`."""
        if not self.success:
            raise SandboxError("\n".join(filter(None, [self.explanation, self.stderr[-2000:].rstrip()])), self)
        return self

    @property
    def explanation(self) -> str:
        """The error, and then the hint of each denial."""
        hints = [f"hint: {denial.hint}" for denial in self.denials]
        return "\n".join([self.error, *hints] if self.error else hints)

    @property
    def explained_stderr(self) -> str:
        """`stderr`, followed by what the exit code does not tell: a limit, a denial, or why nothing was executed."""
        if self.success or (self.outcome == "error" and not self.denials and not self.errno):
            return self.stderr
        return "\n".join(filter(None, [self.stderr.rstrip("\n"), self.explanation, self.notice])) + "\n"

    def __repr__(self) -> str:
        keys = ["outcome", "result", "stdout", "stderr", "exit_code", "error", "notice", "denials", "images"]
        shown = [f"{key}={getattr(self, key)!r}" for key in keys if getattr(self, key) not in (None, "", [])]
        return f"Result({', '.join(shown)})"


class SandboxError(Exception):
    """The engine could not be reached, or did not carry out the call. `result` is its answer, if it gave one."""

    def __init__(self, message: str, result: Result | None = None) -> None:
        super().__init__(message)
        self.result = result


class UnknownTool(SandboxError):
    """The engine does not offer this caller the tool."""
