"""A workspace backend for Pydantic AI: `agent.run(prompt, workspace=SandboxdWorkspace(box))`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar

from pydantic_ai.workspaces import (
    CommandResult,
    FileEntry,
    Workspace,
    WorkspaceCommand,
    WorkspaceError,
    WorkspaceOutputLimitError,
    WorkspaceRef,
    WorkspaceTimeoutError,
    WorkspaceUnavailableError,
)
from pydantic_ai.workspaces.protocol import validate_timeout

from ._api import AsyncSandbox, Sandbox
from ._options import EngineOptions
from ._results import Result
from ._session import LONGEST_TIMEOUT, MAX_OUTPUT, Session, fresh_name
from ._steps import Steps, run_async

if TYPE_CHECKING:
    from typing import Self, Unpack

__all__ = ["SandboxdWorkspace"]

T = TypeVar("T")

PROVIDER = "sandboxd"

_MOVE = 'mkdir -p -- "${2%/*}/" && mv -fT -- "$1" "$2"'
_COPY = 'mkdir -p -- "${2%/*}/" && cp -RPp -- "$1" "$3" && mv -fT -- "$3" "$2" || { rm -rf -- "$3"; exit 1; }'


class _Commands:
    """A backend with only commands, from which Pydantic AI derives the file operations that need no tool of ours."""

    def __init__(self, session: Session, *, must_exist: bool) -> None:
        self.session = session
        self.ref = self._own_ref() if must_exist else None
        self._must_exist = must_exist
        self._working_dir: str | None = None

    def _own_ref(self) -> WorkspaceRef:
        return WorkspaceRef(provider=PROVIDER, id=f"{self.session.workspace}/{self.session.session}")

    async def use(self, operation: Steps[T]) -> T:
        """Any call would start a session, so one that is gone must be noticed first."""
        if self.session.is_closed or (self._must_exist and not await run_async(self.session.exists())):
            raise self._gone()
        self.ref = self._own_ref()
        value = await run_async(operation)
        self._must_exist = True
        return value

    def _gone(self) -> WorkspaceUnavailableError:
        return WorkspaceUnavailableError(f"the sandbox {self._own_ref().id} is gone")

    async def working_dir(self) -> str:
        if self._working_dir is None:
            self._working_dir = (await self.use(self.session.exec(["pwd", "-P"]))).check().stdout.removesuffix("\n")
        return self._working_dir

    async def run(
        self,
        command: WorkspaceCommand,
        *,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        validate_timeout(timeout)
        if isinstance(command, str) != shell:
            raise TypeError("a string command requires `shell=True`, and an argv sequence `shell=False`")
        timeout = timeout or LONGEST_TIMEOUT
        if isinstance(command, str):
            result = await self.use(self.session.exec_script("sh", command, env=env, timeout=timeout))
        else:
            result = await self.use(self.session.exec(command, env=env, timeout=timeout))
        if result.outcome == "timeout":
            raise WorkspaceTimeoutError(result.explanation, stdout=result.stdout, stderr=result.stderr)
        if await self._was_destroyed(result):
            raise self._gone()
        if result.truncated:
            message = f"the command printed over {MAX_OUTPUT >> 20} MiB"
            raise WorkspaceOutputLimitError(message, limit=MAX_OUTPUT, stdout=result.stdout, stderr=result.stderr)
        return CommandResult(exit_code=result.exit_code or 0, stdout=result.stdout, stderr=result.explained_stderr)

    async def _was_destroyed(self, result: Result) -> bool:
        """A session that ends at a limit starts again with its next command."""
        if self.session.is_closed:
            return True
        return result.outcome in ("error", "cancelled") and not (await run_async(self.session.find()))["live"]


class SandboxdWorkspace:
    """The commands and files of `box`, of the sandbox that `ref` names, or else of a new one.

    A new one's files last until `destroy`, or the end of an `async with` block.
    """

    def __init__(
        self,
        box: Sandbox | AsyncSandbox | None = None,
        *,
        ref: WorkspaceRef | None = None,
        **options: Unpack[EngineOptions],
    ) -> None:
        if box and (ref or options):
            raise TypeError("give either `box`, or `ref` and options")
        if box:
            session = box._calls
        elif ref:
            workspace, _, name = ref.id.partition("/")
            if ref.provider != PROVIDER or not workspace or not name:
                raise ValueError(f"{ref!r} does not name a sandbox of sandboxd")
            session = Session({**options, "workspace": workspace}, name)
        else:
            session = Session(options, fresh_name())
        self._session = session
        self._commands = _Commands(session, must_exist=ref is not None)
        self._derived = Workspace(self._commands)

    @property
    def ref(self) -> WorkspaceRef | None:
        return self._commands.ref

    async def working_dir(self) -> str:
        return await self._commands.working_dir()

    async def run(
        self,
        command: WorkspaceCommand,
        *,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        """With no `timeout`, the command gets the most that the policy allows."""
        return await self._commands.run(command, shell=shell, env=env, timeout=timeout)

    async def read_bytes(self, path: str) -> bytes:
        return await self._commands.use(self._session.read(path))

    async def write_bytes(self, path: str, data: bytes) -> None:
        await self._commands.use(self._session.write(path, data))

    async def stat(self, path: str) -> FileEntry:
        return await self._derived.stat(path)

    async def list_dir(self, path: str) -> Sequence[FileEntry]:
        entries: Sequence[FileEntry] = await self._derived.list_dir(path)
        return entries

    async def make_dir(self, path: str) -> None:
        await self._derived.make_dir(path)

    async def remove(self, path: str) -> None:
        await self._derived.remove(path)

    async def exists(self, path: str) -> bool:
        return bool(await self._derived.exists(path))

    async def realpath(self, path: str) -> str:
        return str(await self._derived.realpath(path))

    async def move(self, src: str, dst: str) -> None:
        await self._transfer(_MOVE, src, dst)

    async def copy(self, src: str, dst: str) -> None:
        await self._transfer(_COPY, src, dst, f"{dst.rpartition('/')[0]}/.{fresh_name()}")

    async def _transfer(self, script: str, *paths: str) -> None:
        done = await self.run(["sh", "-c", script, "sh", *paths])
        if done.exit_code:
            raise WorkspaceError(done.stderr.strip())

    async def destroy(self) -> None:
        """Ends the sandbox, and deletes a workspace that was made for it."""
        await run_async(self._session.close(delete_workspace=self._session.workspace == self._session.session))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.destroy()
