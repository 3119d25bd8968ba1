"""The keyword arguments that many calls share."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, TypedDict, Union

Path = Union[str, "os.PathLike[str]"]
OnOutput = Callable[[Literal["stdout", "stderr"], str], object]


class EngineOptions(TypedDict, total=False):
    """Which engine runs the code, and under which policy."""

    policy: Path | None
    """A policy's name, or a file. A file needs a local engine, and so starts one."""
    workspace: str | None
    socket: Path | None
    """A daemon's Unix socket."""
    url: str | None
    """A daemon's HTTP address."""
    token: str | None
    """For `url`; by default $SANDBOXD_TOKEN."""
    flags: Sequence[str]
    """Further flags of `sandboxctl mcp`, such as `--local` or `--mount`."""


class RunOptions(TypedDict, total=False):
    """What a call that runs code can add. The limits only tighten the policy's."""

    timeout: float | None
    """In seconds."""
    memory: str | int | None
    cpu_time: float | None
    env: Mapping[str, str] | None
    on_output: OnOutput | None
    """Gets the stream's name and the text, as the code prints."""


class OneCallOptions(EngineOptions, RunOptions, total=False):
    pass


def check_names(given: Mapping[str, object], known: Mapping[str, object]) -> None:
    for name in given:
        if name not in known:
            raise TypeError(f"unexpected keyword argument {name!r}; the options are {', '.join(known)}")
