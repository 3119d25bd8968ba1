"""An agent of the OpenAI Agents SDK with a code interpreter. Usage: openai_agent.py MODEL REQUEST"""

from __future__ import annotations

import asyncio
import base64
import json
import sys

from agents import Agent, Model, RunConfig, RunContextWrapper, Runner, ToolOutputImage, ToolOutputText, function_tool
from sandboxd import AsyncSandbox


async def run_python(context: RunContextWrapper[AsyncSandbox], code: str) -> list[ToolOutputText | ToolOutputImage]:
    """Run Python. Variables last between calls, the last expression is the result, and plots are shown."""
    done = await context.context.run_python(code)
    urls = [f"data:{image.mime_type};base64,{base64.b64encode(image.data).decode()}" for image in done.images]
    text = json.dumps({"result": done.result, "logs": done.logs, "error": done.explanation})
    return [ToolOutputText(text=text[:30_000]), *(ToolOutputImage(image_url=url) for url in urls)]


async def ask(model: str | Model, request: str) -> str:
    agent = Agent[AsyncSandbox](name="Analyst", model=model, tools=[function_tool(run_python)])
    async with AsyncSandbox() as box:
        run = await Runner.run(agent, request, context=box, run_config=RunConfig(tracing_disabled=True))
    return str(run.final_output)


if __name__ == "__main__":
    print(asyncio.run(ask(*sys.argv[1:])))
