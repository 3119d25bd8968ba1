"""The public classes and functions: each operation in a blocking form and an async one."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar, cast

from ._calls import Calls
from ._options import EngineOptions, OneCallOptions, RunOptions, check_names
from ._results import Result, SandboxError
from ._session import Session
from ._steps import Steps, run, run_async

if TYPE_CHECKING:
    from typing import Concatenate, ParamSpec, Self, Unpack

    P = ParamSpec("P")

T = TypeVar("T")


def _sync(operation: Callable[Concatenate[Any, P], Steps[T]]) -> Callable[Concatenate[Any, P], T]:
    @wraps(operation)
    def method(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run(operation(self._calls, *args, **kwargs))

    return method


def _async(
    operation: Callable[Concatenate[Any, P], Steps[T]],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    @wraps(operation)
    async def method(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await run_async(operation(self._calls, *args, **kwargs))

    return method


class _Base:
    def __init__(self, **options: Unpack[EngineOptions]) -> None:
        self._calls = Calls(options)


class _SandboxBase(_Base):
    _calls: Session

    def __init__(self, *, session: str | None = None, **options: Unpack[EngineOptions]) -> None:
        self._calls = Session(options, session)

    @property
    def session(self) -> str:
        """The session's name."""
        return self._calls.session

    @property
    def workspace(self) -> str:
        """The workspace's name."""
        return self._calls.workspace

    def __repr__(self) -> str:
        return f"{type(self).__name__}(session={self.session!r}, workspace={self.workspace!r})"


class Client(_Base):
    """Runs each call in a new sandbox."""

    run_python = _sync(Calls.run_python)
    run_javascript = _sync(Calls.run_javascript)
    run_typescript = _sync(Calls.run_typescript)
    execute_code = _sync(Calls.execute_code)
    shell = _sync(Calls.shell)
    install_package = _sync(Calls.install_package)


class AsyncClient(_Base):
    """`Client` for asyncio."""

    run_python = _async(Calls.run_python)
    run_javascript = _async(Calls.run_javascript)
    run_typescript = _async(Calls.run_typescript)
    execute_code = _async(Calls.execute_code)
    shell = _async(Calls.shell)
    install_package = _async(Calls.install_package)


class Sandbox(_SandboxBase, Client):
    """One sandbox that keeps its variables, processes and files until it is closed. It starts at its first call.

    Unless `workspace` is named, it has its own. That is deleted with it, unless `session` is named.
    """

    exec = _sync(Session.exec)
    read = _sync(Session.read)
    write = _sync(Session.write)
    edit = _sync(Session.edit)
    list_files = _sync(Session.list_files)
    exists = _sync(Session.exists)
    close = _sync(Session.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with _keeping_first_error(kind):
            self.close()


class AsyncSandbox(_SandboxBase, AsyncClient):
    """`Sandbox` for asyncio. Cancelling a call ends the code that it runs."""

    exec = _async(Session.exec)
    read = _async(Session.read)
    write = _async(Session.write)
    edit = _async(Session.edit)
    list_files = _async(Session.list_files)
    exists = _async(Session.exists)
    close = _async(Session.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with _keeping_first_error(kind):
            await self.close()


def _keeping_first_error(kind: type[BaseException] | None) -> AbstractContextManager[None]:
    return suppress(SandboxError) if kind else nullcontext()


_usual_client = Client()


def _split(options: OneCallOptions) -> tuple[Client, RunOptions]:
    if not options:
        return _usual_client, {}
    check_names(options, OneCallOptions.__annotations__)
    of_run = dict(options)
    of_engine = {name: of_run.pop(name) for name in options if name in EngineOptions.__annotations__}
    return Client(**cast(EngineOptions, of_engine)), cast(RunOptions, of_run)


def run_python(code: str, params: Any = None, **options: Unpack[OneCallOptions]) -> Result:
    """Runs Python in a new sandbox. See `Client.run_python`."""
    client, rest = _split(options)
    return client.run_python(code, params, **rest)


def run_javascript(code: str, params: Any = None, **options: Unpack[OneCallOptions]) -> Result:
    """Runs JavaScript in a new sandbox. See `Client.run_javascript`."""
    client, rest = _split(options)
    return client.run_javascript(code, params, **rest)


def run_typescript(code: str, params: Any = None, **options: Unpack[OneCallOptions]) -> Result:
    """Runs TypeScript in a new sandbox. See `Client.run_typescript`."""
    client, rest = _split(options)
    return client.run_typescript(code, params, **rest)


def execute_code(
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
    **options: Unpack[OneCallOptions],
) -> Result:
    """Runs a plain program in a new sandbox. See `Client.execute_code`."""
    client, rest = _split(options)
    return client.execute_code(
        language,
        code,
        args=args,
        stdin=stdin,
        cases=cases,
        exact=exact,
        tolerance=tolerance,
        checker=checker,
        checker_language=checker_language,
        stop_on_failure=stop_on_failure,
        **rest,
    )


def shell(
    command: str, *, cwd: str | None = None, stdin: str | None = None, **options: Unpack[OneCallOptions]
) -> Result:
    """Runs a bash command in a new sandbox. See `Client.shell`."""
    client, rest = _split(options)
    return client.shell(command, cwd=cwd, stdin=stdin, **rest)
