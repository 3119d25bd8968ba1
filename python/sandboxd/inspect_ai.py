"""A sandbox provider for Inspect, which finds it by an entry point: `Task(..., sandbox="sandboxd")`."""

from __future__ import annotations

import errno
import os
from collections.abc import Awaitable
from typing import Any, Literal, TypeVar, overload

import anyio
from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)
from pydantic import BaseModel

from ._api import AsyncSandbox
from ._results import SandboxError
from ._session import LONGEST_TIMEOUT

__all__ = ["SandboxdConfig", "SandboxdEnvironment"]

T = TypeVar("T")


class SandboxdConfig(BaseModel, frozen=True, extra="forbid"):
    """As the options of `Sandbox`. It is written to the evaluation's log, so a token comes from $SANDBOXD_TOKEN."""

    policy: str | None = None
    socket: str | None = None
    url: str | None = None
    flags: tuple[str, ...] = ()


def _read_config(config: SandboxEnvironmentConfigType | None) -> SandboxdConfig:
    if isinstance(config, SandboxdConfig):
        return config
    if config is None:
        return SandboxdConfig()
    if not isinstance(config, str):
        raise TypeError("the config of a sandboxd sandbox is a policy's name, a policy file or a SandboxdConfig")
    # Inspect takes any string for a file, and puts the task's folder in front of it.
    return SandboxdConfig(policy=config if config.endswith(".toml") else os.path.basename(config))


@sandboxenv(name="sandboxd")
class SandboxdEnvironment(SandboxEnvironment):
    """One sample's sandbox, with a workspace of its own."""

    def __init__(self, box: AsyncSandbox) -> None:
        super().__init__()
        self.box = box
        self._own_user: list[str] = []

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return SandboxdConfig(**config)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        chosen = _read_config(config)
        box = AsyncSandbox(policy=chosen.policy, socket=chosen.socket, url=chosen.url, flags=chosen.flags)
        # An engine that cannot work must fail the sample, and not only each of its model's tool calls.
        await box.exec(["true"])
        return {"default": cls(box)}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        with anyio.CancelScope(shield=True):
            for environment in environments.values():
                await environment.as_type(cls).box.close()

    def default_polling_interval(self) -> float:
        return 0.2

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        await self._check_user(user)
        result = await _reach(self.box.exec(cmd, stdin=input, cwd=cwd, env=env, timeout=timeout or LONGEST_TIMEOUT))
        if result.outcome == "timeout":
            raise SandboxTimeoutError(result.explanation, result.stdout + result.stderr, reason="command")
        if result.errno == "EACCES":
            raise PermissionError(errno.EACCES, result.explanation, cmd[0])
        limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        if result.truncated or max(len(result.stdout.encode()), len(result.stderr.encode())) > limit:
            output = (result.stdout + result.stderr)[-limit:]
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR, output)
        return ExecResult(result.success, result.exit_code or 0, result.stdout, result.explained_stderr)

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        await self._check_user(user)
        try:
            await _reach(self.box.write(file, contents))
        except OSError as error:
            # Inspect shows this kind to the model, where a plain OSError would fail the sample.
            if error.errno == errno.EROFS:
                raise PermissionError(errno.EACCES, error.strerror, file) from None
            raise

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...

    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        await self._check_user(user)
        try:
            content = await _reach(self.box.read(file, max_bytes=SandboxEnvironmentLimits.MAX_READ_FILE_SIZE))
        except OSError as error:
            if error.errno == errno.EFBIG:
                raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None) from None
            raise
        return content.decode() if text else content

    async def _check_user(self, user: str | None) -> None:
        if user is None:
            return
        if not self._own_user:
            self._own_user = (await _reach(self.box.exec(["sh", "-c", "id -u; id -un"]))).stdout.split()
        if user not in self._own_user:
            raise SandboxUserUnsupportedError(f"a sandbox has only one user, which is not {user!r}")


async def _reach(call: Awaitable[T]) -> T:
    try:
        return await call
    except SandboxError as error:
        raise SandboxUnavailableError(str(error)) from error
