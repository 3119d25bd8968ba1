"""Mocks of three model APIs. Each asks for one tool call that edits notes.txt, and then says that it is done."""

import json
from typing import Any

Json = dict[str, Any]
COMMAND = "echo edited >>notes.txt; printenv | grep _API_KEY= >>notes.txt; echo kept >~/mark"
DONE = "the edit is made"


def anthropic(request: Json) -> list[Json]:
    has_shell = any(tool.get("name") == "Bash" for tool in request.get("tools", []))
    calls = has_shell and '"tool_result"' not in json.dumps(request["messages"])
    block: Json = {"type": "text", "text": ""}
    delta = {"type": "text_delta", "text": DONE}
    if calls:
        block = {"type": "tool_use", "id": "toolu_1", "name": "Bash", "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps({"command": COMMAND})}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": "msg_1" if calls else "msg_2", "type": "message", "role": "assistant", "content": []}
    return [
        {"type": "message_start", "message": {**message, "model": request["model"], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use" if calls else "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]


def openai(request: Json) -> list[Json]:
    item: Json = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": DONE}]}
    if not any(part.get("type") == "function_call_output" for part in request["input"]):
        arguments = json.dumps({"cmd": COMMAND})
        item = {"type": "function_call", "call_id": "call_1", "name": "exec_command", "arguments": arguments}
    return [
        {"type": "response.created", "response": {"id": "resp_1"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": "resp_1"}},
    ]


def google(request: Json) -> list[Json]:
    part: Json = {"text": DONE}
    if '"functionResponse"' not in json.dumps(request["contents"]):
        part = {"functionCall": {"name": "run_shell_command", "args": {"command": COMMAND}}}
    return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]


def answer(path: str, body: bytes) -> tuple[int, bytes, dict[str, str]]:
    routes = {"/v1/messages": anthropic, "/v1/responses": openai, ":streamGenerateContent": google}
    for ending, model in routes.items():
        if body and path.partition("?")[0].endswith(ending):
            events = model(json.loads(body))
            lines = [
                ("event: {type}\n".format(**it) if "type" in it else "") + f"data: {json.dumps(it)}" for it in events
            ]
            return 200, "".join(f"{line}\n\n" for line in lines).encode(), {"Content-Type": "text/event-stream"}
    return 404, b"{}", {"Content-Type": "application/json"}
