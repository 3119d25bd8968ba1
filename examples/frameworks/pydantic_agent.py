"""A Pydantic AI agent whose workspace is a sandbox. Usage: pydantic_agent.py MODEL REQUEST"""

from __future__ import annotations

import sys

from pydantic_ai import Agent, ModelRetry, RunContext
from pydantic_ai.models import Model
from pydantic_ai.workspaces import WorkspaceError
from sandboxd import Sandbox
from sandboxd.pydantic_ai import SandboxdWorkspace


async def shell(context: RunContext[None], command: str) -> str:
    """Run a shell command."""
    try:
        done = await context.workspace.run(command, shell=True, timeout=60)
    except WorkspaceError as error:
        raise ModelRetry(str(error)) from error
    return f"{done.stdout}{done.stderr}[exit code {done.exit_code}]"


async def write_file(context: RunContext[None], path: str, text: str) -> str:
    """Make or replace a file."""
    try:
        await context.workspace.write_text(path, text)
    except OSError as error:
        raise ModelRetry(str(error)) from error
    return "written"


def ask(model: str | Model, request: str) -> str:
    agent = Agent(model, tools=[shell, write_file])
    with Sandbox() as box:
        return str(agent.run_sync(request, workspace=SandboxdWorkspace(box)).output)


if __name__ == "__main__":
    print(ask(*sys.argv[1:]))
