"""Pydantic AI's own suite for workspace backends, with every optional fixture, and its recipe."""

import pydantic_agent
import pytest
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.workspaces import WorkspaceOutputLimitError
from pydantic_ai.workspaces.conformance import WorkspaceBackendSuite
from sandboxd import Sandbox
from sandboxd.pydantic_ai import SandboxdWorkspace


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
def box():
    with Sandbox() as box:
        yield box


class TestSuite(WorkspaceBackendSuite):
    @pytest.fixture
    def backend(self, box):
        return SandboxdWorkspace(box)

    @pytest.fixture
    def fresh_backend(self):
        return SandboxdWorkspace

    @pytest.fixture
    def attach_backend(self):
        return lambda ref: SandboxdWorkspace(ref=ref)

    @pytest.fixture
    def destroy_environment(self):
        # Through another object, as another process would.
        return lambda backend: SandboxdWorkspace(ref=backend.ref).destroy()


@pytest.mark.anyio
async def test_output_is_whole_or_an_error(box):
    workspace = SandboxdWorkspace(box)
    assert len((await workspace.run("yes | head -c 1000000", shell=True)).stdout) == 1_000_000
    with pytest.raises(WorkspaceOutputLimitError, match="over 10 MiB"):
        await workspace.run("yes " + "y" * 999 + " | head -c 11000000", shell=True)


def test_recipe():
    calls = [
        ToolCallPart("write_file", {"path": "a.py", "text": "print(6 * 7)"}),
        ToolCallPart("shell", {"command": "python3 a.py; whoami"}),
    ]

    def reply(messages, _):
        return ModelResponse([calls.pop(0) if calls else TextPart(messages[-1].parts[0].content)])

    assert pydantic_agent.ask(FunctionModel(reply), "What is 6 * 7?") == "42\nsandbox\n[exit code 0]"
