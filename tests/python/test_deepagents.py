"""deepagents' own suite for sandbox providers, and its recipe."""

import deep_agent
import pytest
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_tests.integration_tests import SandboxIntegrationTests
from sandboxd import Sandbox
from sandboxd.deepagents import SandboxdBackend

RELATIVE = "deepagents requires absolute paths from `glob`, since relative ones bypass its deny rules"

# These contradict deepagents' `BackendProtocol`, and test code that every `BaseSandbox` inherits.
BEHIND_THE_PROTOCOL = {
    "test_glob": RELATIVE,
    "test_glob_basic_pattern": RELATIVE,
    "test_glob_hidden_files_explicitly": RELATIVE,
    "test_glob_with_character_class": RELATIVE,
    "test_glob_with_question_mark": RELATIVE,
    "test_glob_with_directories": "deepagents requires that `glob` matches no folder",
    "test_write_existing_file_fails": "deepagents requires that `write` replaces a file",
}


@pytest.fixture(scope="module")
def backend():
    with Sandbox() as box:
        yield SandboxdBackend(box)


@pytest.fixture(autouse=True)
def expect_failure(request):
    if reason := BEHIND_THE_PROTOCOL.get(request.node.originalname):
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError))


class TestSuite(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls, backend):
        return backend


def test_glob_and_write_follow_the_protocol(backend):
    backend.execute("mkdir -p /tmp/own/folder && cd /tmp/own && touch a1.txt a2.txt ab.py .hidden")
    wanted = {
        "*": ["a1.txt", "a2.txt", "ab.py"],
        "*.py": ["ab.py"],
        ".*": [".hidden"],
        "a[2-3].txt": ["a2.txt"],
        "a?.txt": ["a1.txt", "a2.txt"],
    }
    for pattern, names in wanted.items():
        found = sorted(match["path"] for match in backend.glob(pattern, "/tmp/own").matches)
        assert found == [f"/tmp/own/{name}" for name in names]
    assert backend.write("/tmp/own/ab.py", "new").error is None
    assert backend.execute("cat /tmp/own/ab.py").output == "new"


def test_the_model_hears_of_limits_and_denials_and_a_command_may_be_long(backend):
    slow = backend.execute("echo started; sleep 600", timeout=1)
    assert slow.exit_code == 124 and slow.output.startswith("started\ntimed out after 1s")
    assert "hint: " in backend.execute("touch /usr/x").output
    assert backend.execute("echo a; echo b >&2; exit 3").output == "a\nb\n"
    assert backend.execute(f"wc -c <<END\n{'x' * 200_000}\nEND").output == "200001\n"


class ScriptedModel(GenericFakeChatModel):
    """Makes its calls, and then repeats what the last tool said."""

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *args, **kwargs):
        generated = super()._generate(messages, *args, **kwargs)
        if not generated.generations[0].message.tool_calls:
            generated.generations[0].message.content = messages[-1].text
        return generated


def test_recipe():
    calls = [
        {"name": "write_file", "args": {"file_path": "/workspace/a.py", "content": "print(6 * 7)"}, "id": "1"},
        {"name": "execute", "args": {"command": "python3 a.py; whoami"}, "id": "2"},
    ]
    model = ScriptedModel(messages=iter([*(AIMessage("", tool_calls=[call]) for call in calls), AIMessage("")]))
    assert deep_agent.ask(model, "What is 6 * 7?").startswith("42\nsandbox\n")
