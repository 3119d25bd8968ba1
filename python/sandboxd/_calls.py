"""The calls that run code, as operations for `_steps`."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ._mcp import ToolCall, Transport
from ._options import EngineOptions, OnOutput, RunOptions, check_names
from ._results import Json, Result, SandboxError
from ._socket import transport_for
from ._steps import Steps

if TYPE_CHECKING:
    from typing import Unpack


def _absolute(path: str) -> str:
    return path if path.startswith("/") else os.path.abspath(os.path.expanduser(path))


def _choose_transport(options: EngineOptions) -> Transport:
    check_names(options, EngineOptions.__annotations__)
    policy = os.fspath(options.get("policy") or "")
    socket = options.get("socket")
    flags = options.get("flags", ())
    if isinstance(flags, str):
        raise TypeError("`flags` must be a list of strings")
    if url := options.get("url"):
        if socket or flags:
            raise ValueError("`url` cannot be used with `socket` or `flags`")
        from ._http import HttpTransport

        pins = {"policy": policy, "workspace": options.get("workspace")}
        return HttpTransport(url, options.get("token"), {name: value for name, value in pins.items() if value})
    if options.get("token"):
        raise ValueError("`token` needs `url`")
    # The engine may outlast the current folder.
    if "/" in policy or policy.endswith(".toml"):
        policy = _absolute(policy)
    chosen = [f"--policy={policy}"] if policy else []
    if socket:
        chosen.append(f"--socket={_absolute(os.fspath(socket))}")
    # A flag may have a relative path.
    return transport_for((*chosen, *map(os.fspath, flags)), os.getcwd() if flags else None)


class Calls:
    def __init__(self, options: EngineOptions, session: str | None = None) -> None:
        self._transport = _choose_transport(options)
        self.workspace = options.get("workspace")
        self.session = session

    def call(self, tool: str, arguments: Json, on_output: OnOutput | None = None) -> Steps[Result]:
        """Raises if the engine did not carry out the call."""
        arguments = {"workspace": self.workspace, "session": self.session, **arguments}
        given = {name: value for name, value in arguments.items() if value is not None}
        result = yield from self._transport.call(ToolCall(tool, given, on_output))
        if result.outcome in ("refused", "setup_failed"):
            raise SandboxError(result.explanation, result)
        return result

    def _run(self, tool: str, arguments: Json, options: RunOptions) -> Steps[Result]:
        if not options:
            return self.call(tool, arguments)
        check_names(options, RunOptions.__annotations__)
        env = options.get("env")
        arguments = {**arguments, **options, "env": dict(env) if env else None, "on_output": None}
        return self.call(tool, arguments, options.get("on_output"))

    def _run_handler(self, tool: str, code: str, params: Any, options: RunOptions) -> Steps[Result]:
        # The tools read a string as JSON.
        params = json.dumps(params) if isinstance(params, str) else params
        return self._run(tool, {"code": code, "params": params}, options)

    def run_python(self, code: str, params: Any = None, **options: Unpack[RunOptions]) -> Steps[Result]:
        """Runs Python. `result` is its last expression, or what its `handler` or `main` returns for `params`."""
        return self._run_handler("run_python", code, params, options)

    def run_javascript(self, code: str, params: Any = None, **options: Unpack[RunOptions]) -> Steps[Result]:
        """Runs JavaScript. `result` is its last expression, or what its `main` or `handler` returns for `params`."""
        return self._run_handler("run_javascript", code, params, options)

    def run_typescript(self, code: str, params: Any = None, **options: Unpack[RunOptions]) -> Steps[Result]:
        """Runs TypeScript. `result` is its last expression, or what its `main` or `handler` returns for `params`."""
        return self._run_handler("run_typescript", code, params, options)

    def execute_code(
        self,
        language: str,
        code: str,
        *,
        args: Sequence[str] | None = None,
        stdin: str | None = None,
        cases: Sequence[Mapping[str, str]] | None = None,
        exact: bool | None = None,
        tolerance: float | None = None,
        checker: str | None = None,
        checker_language: str | None = None,
        stop_on_failure: bool | None = None,
        **options: Unpack[RunOptions],
    ) -> Steps[Result]:
        """Runs a plain program, for its `stdout`, `stderr` and `exit_code`."""
        arguments = {
            "language": language,
            "code": code,
            "args": args,
            "stdin": stdin,
            "cases": cases,
            "exact": exact,
            "tolerance": tolerance,
            "checker": checker,
            "checker_language": checker_language,
            "stop_on_failure": stop_on_failure,
        }
        return self._run("execute_code", arguments, options)

    def shell(
        self, command: str, *, cwd: str | None = None, stdin: str | None = None, **options: Unpack[RunOptions]
    ) -> Steps[Result]:
        """Runs a bash command. In a session, its folder, variables and jobs last."""
        return self._run("shell", {"command": command, "cwd": cwd, "stdin": stdin}, options)

    def install_package(self, package: str, version: str | None = None, *, manager: str = "pip") -> Steps[Result]:
        """Adds a package to the workspace."""
        return self.call("install_package", {"package_manager": manager, "package": package, "version": version})
