"""Inspect's own suite for sandbox providers, and its recipe."""

import inspect_ai
import inspect_eval
import pytest
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.util import SandboxUserUnsupportedError
from inspect_ai.util._sandbox.registry import registry_find_sandboxenv
from inspect_ai.util._sandbox.self_check import *

NEED_A_SECOND_USER = {
    "test_exec_as_user": "it makes an account as root, and runs `whoami` as both",
    "test_read_file_as_user": "it makes an account as root, and reads root's file as that account",
    "test_write_file_as_user": "it makes an account as root, and gives it a folder with `chown`",
}


@pytest.fixture
async def sandbox_env(request):
    if reason := NEED_A_SECOND_USER.get(request.node.originalname):
        request.applymarker(pytest.mark.xfail(reason=reason, raises=SandboxUserUnsupportedError))
    provider = registry_find_sandboxenv("sandboxd")
    environments = await provider.sample_init("self_check", None, {})
    yield environments["default"]
    await provider.sample_cleanup("self_check", None, environments, False)


def evaluate(log_dir, command, **options):
    """With a model that runs `command`, and repeats what it printed."""

    def reply(messages, *_):
        if messages[-1].role == "tool":
            output = ModelOutput.from_content("mockllm", messages[-1].text)
        else:
            output = ModelOutput.for_tool_call("mockllm", "bash", {"command": command})
        # To count the tokens itself, it would download a table.
        output.usage = ModelUsage()
        return output

    model = get_model("mockllm/model", custom_outputs=reply)
    [log] = inspect_ai.eval(inspect_eval.sums(), model=model, log_dir=str(log_dir), display="none", **options)
    assert log.status == "success", log.error
    return log


def test_recipe(tmp_path):
    log = evaluate(tmp_path, "awk '{ sum += $1 } END { print sum }' numbers.txt; whoami")
    assert [sample.output.completion for sample in log.samples] == ["42\nsandbox\n", "5050\nsandbox\n"]
    assert log.results.scores[0].metrics["accuracy"].value == 1


def test_the_config_picks_a_policy(tmp_path):
    policy = tmp_path / "own.toml"
    policy.write_text("env = { MARK = 'own' }")
    log = evaluate(tmp_path, "echo $MARK", sandbox=("sandboxd", str(policy)), limit=1)
    assert log.samples[0].output.completion == "own\n"
    log = evaluate(tmp_path, "stat -fc %T .", sandbox=("sandboxd", "strict"), limit=1)
    assert log.samples[0].output.completion == "tmpfs\n"
