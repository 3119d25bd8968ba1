"""Usage: client.py MODE CALLS COMMAND...|URL

Calls every tool that the server lists with the official Python SDK, and prints the protocol version and the results.
"""

import asyncio
import json
import os
import sys

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client


def transport(target, *args):
    headers = {"Authorization": f"Bearer {os.environ.get('SANDBOXD_TOKEN')}"}
    if target.endswith("/sse"):
        return sse_client(target, headers, timeout=180)
    if target.endswith("/mcp"):
        return streamable_http_client(target, http_client=httpx2.AsyncClient(headers=headers, timeout=180))
    return StdioServerParameters(command=target, args=list(args), env=dict(os.environ))


async def main(mode, calls, *server):
    async with Client(transport(*server), mode=mode) as client:
        results = {}
        for tool in (await client.list_tools()).tools:
            reply = await client.call_tool(tool.name, json.loads(calls)[tool.name])
            results[tool.name] = reply.structured_content
        print(json.dumps({"version": client.protocol_version, "results": results}))


asyncio.run(main(*sys.argv[1:]))
