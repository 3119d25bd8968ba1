"""A CodeAgent of smolagents whose code runs in a sandbox. Usage: smol_agent.py MODEL REQUEST"""

from __future__ import annotations

import sys

from sandboxd import Sandbox
from smolagents import AgentLogger, CodeAgent, LogLevel, Model, OpenAIModel, Tool
from smolagents.local_python_executor import CodeOutput
from smolagents.remote_executors import RemotePythonExecutor

# In a remote executor, `final_answer` raises an exception that holds the answer.
KEEP_ANSWER = """
def final_answer(*args, _tool=final_answer, **kwargs):
    global _answer
    try:
        _tool(*args, **kwargs)
    except BaseException as stop:
        _answer = getattr(stop, "value", None)
        raise
"""


class SandboxdExecutor(RemotePythonExecutor):
    def __init__(self, box: Sandbox) -> None:
        super().__init__(additional_imports=[], logger=AgentLogger(LogLevel.OFF))
        self.box = box

    def install_packages(self, additional_imports: list[str]) -> list[str]:
        """The sandbox installs widely used packages when they are imported."""
        return additional_imports

    def send_tools(self, tools: dict[str, Tool]) -> None:
        super().send_tools(tools)
        self.box.run_python(KEEP_ANSWER).check()

    def run_code_raise_errors(self, code: str) -> CodeOutput:
        done = self.box.run_python(code)
        logs = "\n".join(done.logs)
        if done.success:
            return CodeOutput(output=done.result, logs=logs, is_final_answer=False)
        answer = self.box.run_python("globals().pop('_answer', None)").result
        if answer is None:
            raise RuntimeError(f"{logs}\n{done.explanation}")
        return CodeOutput(output=self._deserialize_final_answer(answer), logs=logs, is_final_answer=True)


def ask(model: Model, request: str) -> object:
    with Sandbox() as box:
        agent = CodeAgent([], model, executor=SandboxdExecutor(box), additional_authorized_imports=["*"])
        return agent.run(request)


if __name__ == "__main__":
    print(ask(OpenAIModel(sys.argv[1]), sys.argv[2]))
