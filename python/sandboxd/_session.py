"""What a session adds to the calls that run code: commands, files and its end."""

from __future__ import annotations

import atexit
import binascii
import errno
import os
import posixpath
from collections.abc import Mapping, Sequence
from contextlib import suppress

from ._calls import Calls
from ._options import EngineOptions, OnOutput, Path
from ._results import Entry, Json, Result, SandboxError, UnknownTool
from ._steps import Steps, run

WORKSPACE = "/workspace"

# As base64, it fits in one message.
MAX_PART = 8 << 20

# What `exec` keeps of each stream.
MAX_OUTPUT = 10 << 20

# Linux passes on at most this much in one argument, with its NUL.
MAX_ARGUMENT = 128 << 10

# In seconds. `exec` lowers it to the most that the policy allows.
LONGEST_TIMEOUT = 365 * 24 * 3600

# Joins the parts, and puts them in place of the file $1 in one step. It exits with an error number.
_JOIN_PARTS = f"""
file=$(readlink -f -- "$1") whole=$2; shift 2
[ -d "$file" ] && exit {errno.EISDIR}
[ -e "$file" ] && [ ! -f "$file" ] && exit {errno.EINVAL}
[ -e "$file" ] && [ ! -w "$file" ] && exit {errno.EACCES}
for part; do cat -- "$part" >>"$whole" && rm -- "$part" || exit {errno.EIO}; done
[ -e "$file" ] && chmod "$(stat -c %a -- "$file")" "$whole"
mv -f -- "$whole" "$file" || exit {errno.EIO}
"""
_IN_FOLDER = 'cd -- "$1" && shift && exec "$@"'
_WITH_INPUT = 'exec <"$1" && rm -- "$1" && shift && exec "$@"'


def fresh_name() -> str:
    return f"py-{os.urandom(8).hex()}"


def _sh(script: str, *arguments: str) -> list[str]:
    return ["/bin/sh", "-c", script, "sh", *arguments]


def _to_bytes(data: bytes | str) -> memoryview:
    return memoryview(data.encode() if isinstance(data, str) else data).cast("B")


def _base64(data: memoryview) -> str:
    return binascii.b2a_base64(data, newline=False).decode()


class Session(Calls):
    session: str
    workspace: str

    def __init__(self, options: EngineOptions, name: str | None) -> None:
        self._is_named = bool(name)
        self._is_temporary = not name and not options.get("workspace")
        name = name or fresh_name()
        super().__init__({**options, "workspace": options.get("workspace") or name}, name)
        self._owner = os.getpid()
        self.is_closed = False

    def call(self, tool: str, arguments: Json, on_output: OnOutput | None = None) -> Steps[Result]:
        if self.is_closed:
            raise SandboxError("the sandbox is closed")
        if not self._is_named:
            _unclosed.add(self)
        return super().call(tool, arguments, on_output)

    def exec(
        self,
        argv: Sequence[str],
        *,
        stdin: bytes | str | None = None,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        merge_stderr: bool = False,
        on_output: OnOutput | None = None,
    ) -> Steps[Result]:
        """Runs a program with no shell, beside the session's other calls, and keeps 10 MiB of each stream.

        A `timeout` over the policy's `max_timeout` is lowered to that.
        """
        if isinstance(argv, str) or not argv:
            raise TypeError("`argv` must be a list of a program and its arguments; `shell` takes a command line")
        if any("=" in name for name in env or ()):
            raise ValueError("a variable's name cannot hold `=`")
        command = [os.fspath(argument) for argument in argv]
        if cwd:
            command = _sh(_IN_FOLDER, os.fspath(cwd), *command)
        data = _to_bytes(stdin or b"")
        if len(data) > MAX_PART:
            file = f"/tmp/.{fresh_name()}"
            yield from self.write(file, stdin or b"")
            command = _sh(_WITH_INPUT, file, *command)
            data = data[:0]
        arguments = {
            "argv": command,
            "stdin_base64": _base64(data),
            "variables": [f"{name}={value}" for name, value in (env or {}).items()],
            "timeout": timeout and min(timeout, LONGEST_TIMEOUT),
            "merge_stderr": merge_stderr,
        }
        return (yield from self.call("exec", arguments, on_output))

    def exec_script(
        self,
        shell: str,
        script: str,
        *,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        merge_stderr: bool = False,
    ) -> Steps[Result]:
        """Runs a script of any length in a new shell, which has nothing of the session's own."""
        is_long = len(script.encode()) >= MAX_ARGUMENT
        argv = [shell, "-c", 'eval "$(cat)"' if is_long else script]
        return self.exec(argv, stdin=script if is_long else None, env=env, timeout=timeout, merge_stderr=merge_stderr)

    def _file_call(self, tool: str, path: Path, **arguments: object) -> Steps[Json]:
        result = yield from self.call(tool, {"path": os.fspath(path), **arguments})
        name = "ENOSPC" if result.outcome == "disk" else result.errno
        if name:
            number = getattr(errno, name, errno.EIO)
            # "Invalid argument" would not say that it is a FIFO or a device.
            cause = result.error if number == errno.EINVAL else os.strerror(number)
            hints = "".join(f" ({denial.hint})" for denial in result.denials)
            raise OSError(number, f"{cause}{hints}", os.fspath(path))
        return result.check().raw

    def read(self, path: Path, *, max_bytes: int | None = None) -> Steps[bytes]:
        """Returns a file's bytes. One that has more than `max_bytes` raises `OSError` with `EFBIG`."""
        parts = []
        offset: int | None = 0
        while offset is not None:
            part = yield from self._file_call("read_file", path, encoding="base64", offset=offset)
            if max_bytes is not None and part["size"] > max_bytes:
                raise OSError(errno.EFBIG, f"the file has over {max_bytes} bytes", os.fspath(path))
            parts.append(binascii.a2b_base64(part["content"]))
            offset = part.get("next_offset")
        return b"".join(parts)

    def write(self, path: Path, data: bytes | str) -> Steps[None]:
        """Makes or replaces a file in one step, and makes its folders. Text is written as UTF-8."""
        content = _to_bytes(data)
        if len(content) <= MAX_PART:
            yield from self._write_part(path, content)
            return
        folder, name = posixpath.split(os.fspath(path))
        parts = []
        try:
            for start in range(0, len(content), MAX_PART):
                part = posixpath.join(folder, f".{fresh_name()}")
                parts.append((yield from self._write_part(part, content[start : start + MAX_PART])))
            file = posixpath.join(posixpath.dirname(parts[0]), name)
            joined = yield from self.exec(_sh(_JOIN_PARTS, file, *parts))
            if joined.exit_code in (errno.EISDIR, errno.EINVAL, errno.EACCES):
                raise OSError(joined.exit_code, os.strerror(joined.exit_code), os.fspath(path))
            joined.check()
        except (OSError, SandboxError):
            if parts:
                yield from self.exec(["rm", "-f", "--", *parts])
            raise

    def _write_part(self, path: Path, content: memoryview) -> Steps[str]:
        written = yield from self._file_call("write_file", path, encoding="base64", content=_base64(content))
        return posixpath.join(WORKSPACE, written["path"])

    def edit(self, path: Path, old: str, new: str, *, replace_all: bool = False) -> Steps[int]:
        """Replaces the text `old`, which must match once unless `replace_all`. Returns how often it did."""
        edited = yield from self._file_call("edit_file", path, old=old, new=new, replace_all=replace_all)
        return int(edited["replacements"])

    def list_files(self, path: Path = ".", *, recursive: bool = True) -> Steps[list[Entry]]:
        """Lists a folder. A path within /workspace is relative to it."""
        entries: list[Entry] = []
        cursor = None
        while True:
            page = yield from self._file_call("list_files", path, recursive=recursive, cursor=cursor)
            entries += (Entry(entry["path"], entry["type"], entry.get("size")) for entry in page["entries"])
            if not (cursor := page.get("next_cursor")):
                return entries

    def find(self) -> Steps[Json]:
        """Whether the session is `live`, and its workspace `stored`."""
        return (yield from super().call("find_session", {})).raw

    def exists(self) -> Steps[bool]:
        """Whether the session is live, or its workspace is stored. It starts nothing."""
        found = yield from self.find()
        return bool(found["live"] or found["stored"])

    def close(self, *, delete_workspace: bool = False) -> Steps[None]:
        """Ends the session. The workspace is deleted if asked, or if neither it nor the session was named."""
        may_be_live = self in _unclosed or (self._is_named and not self.is_closed)
        self.is_closed = True
        # A fork that leaves a `with` block must not end its parent's session.
        if self._owner != os.getpid() or not (may_be_live or delete_workspace):
            return
        try:
            found = yield from self.find()
        except UnknownTool:
            # This caller may not close sessions, so its own end when they are idle.
            return
        if found["stored"] and (self._is_temporary or delete_workspace):
            (yield from super().call("delete_workspace", {"session": None})).check()
        elif found["live"]:
            yield from super().call("close_session", {})
        _unclosed.discard(self)


# Those that have been used, and that no other program knows the name of.
_unclosed: set[Session] = set()


@atexit.register
def _close_all() -> None:
    for session in list(_unclosed):
        with suppress(SandboxError):
            run(session.close())
