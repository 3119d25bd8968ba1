"""The recipes for frameworks that need no adapter."""

import asyncio
import json

import openai_agent
import smol_agent
from agents.testing import ScriptedModel, assistant_message, function_call
from smolagents import ChatMessage, Model

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def test_openai_agents():
    show = f"import base64\nfrom IPython.display import Image\ndisplay(Image(base64.b64decode('{PIXEL}')))\nx * 7"
    codes = ["x = 6", show]
    calls = [[function_call("run_python", {"code": code}, call_id=str(n))] for n, code in enumerate(codes)]
    model = ScriptedModel([*calls, [assistant_message("It is 42")]])
    assert asyncio.run(openai_agent.ask(model, "What is 6 * 7?")) == "It is 42"
    text, image = model.calls[-1].input[-1]["output"]
    assert json.loads(text["text"]) == {"result": 42, "logs": ["<image 1>"], "error": ""}
    assert image["image_url"] == f"data:image/png;base64,{PIXEL}"


def test_smolagents():
    codes = ["import os\nx = 6\nprint('half way')", "1 / 0", "final_answer((x * 7, os.getcwd()))"]
    seen = []

    class Scripted(Model):
        def generate(self, messages, **options):
            seen.append(str(messages[-1].content))
            return ChatMessage("assistant", f"<code>{codes.pop(0)}</code>")

    assert smol_agent.ask(Scripted(), "What is 6 * 7?") == (42, "/workspace")
    assert "half way" in seen[1] and "ZeroDivisionError" in seen[2]
