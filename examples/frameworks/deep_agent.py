"""A deep agent whose shell and files are in a sandbox. Usage: deep_agent.py MODEL REQUEST"""

from __future__ import annotations

import sys

from deepagents import create_deep_agent
from langchain_core.language_models import BaseChatModel
from langsmith import tracing_context
from sandboxd import Sandbox
from sandboxd.deepagents import SandboxdBackend


def ask(model: str | BaseChatModel, request: str) -> str:
    with Sandbox() as box, tracing_context(enabled=False):
        agent = create_deep_agent(model, backend=SandboxdBackend(box), system_prompt="Work in /workspace.")
        state = agent.invoke({"messages": [{"role": "user", "content": request}]})
    return str(state["messages"][-1].text)


if __name__ == "__main__":
    print(ask(*sys.argv[1:]))
