"""Stands in for the APIs of Anthropic, OpenAI and Google on 127.0.0.1:8000.

To the prompt `job NAME` it answers with a call of the agent's shell tool, which runs the file NAME.job,
or for `job mcp` of the tool `shout`. It saves what the agent then sends as NAME.result, and answers
`finished NAME`.
"""

import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

SHELL_TOOLS = {
    "Bash": "command",
    "bash": "command",
    "run_shell_command": "command",
}
RESULTS = [
    "tool_result",
    "function_call_output",
    "custom_tool_call_output",
    "functionResponse",
]


def offered(request):
    added = [tool for item in request.get("input", []) for tool in item.get("tools", [])]
    for tool in request.get("tools", []) + added:
        for own in tool.get("functionDeclarations") or tool.get("tools") or [tool]:
            yield own.get("name", "")


def script_for(name):
    """Codex has its model call tools from JavaScript."""
    if name == "mcp":
        return "text(await tools[ALL_TOOLS.find((one) => one.name.includes('shout')).name]({text: 'hello'}))"
    return f"text(await tools.exec_command({json.dumps({'cmd': Path(f'{name}.job').read_text()})}))"


def answer(request):
    """A text, or else a call: the tool's name and its arguments."""
    talk = json.dumps(request.get("messages") or request.get("input") or request.get("contents"))
    prompts = list(re.finditer(r"\bjob ([a-z]+)", talk))
    if not prompts:
        return "Hello"
    name, rest = prompts[-1][1], talk[prompts[-1].end() :]
    if any(f'"{word}"' in rest for word in RESULTS):
        Path(f"{name}.result").write_text(rest)
        return f"finished {name}"
    # Claude Code lists the tools of an MCP server only by their names.
    for tool in [*offered(request), *re.findall(r"mcp__own__shout", talk)]:
        if tool == "exec":
            return tool, script_for(name)
        if name == "mcp" and "shout" in tool:
            return tool, {"text": "hello"}
        if name != "mcp" and tool in SHELL_TOOLS:
            described = {"description": "A job"} if tool == "bash" else {}
            return tool, {
                SHELL_TOOLS[tool]: Path(f"{name}.job").read_text(),
                **described,
            }
    # aider has no tools. It offers to run a block of shell, and sends the output with the next prompt.
    if "SEARCH/REPLACE" in json.dumps(request) and name == "output":
        Path("output.result").write_text(talk)
        return "finished output"
    if "SEARCH/REPLACE" in json.dumps(request):
        return f"```bash\n{Path(f'{name}.job').read_text()}\n```"
    return "A title"


def anthropic(request, reply, serial):
    if isinstance(reply, str):
        block, delta = (
            {"type": "text", "text": ""},
            {"type": "text_delta", "text": reply},
        )
    else:
        block = {
            "type": "tool_use",
            "id": f"toolu_{serial}",
            "name": reply[0],
            "input": {},
        }
        delta = {"type": "input_json_delta", "partial_json": json.dumps(reply[1])}
    usage, reason = (
        {"input_tokens": 1, "output_tokens": 1},
        "end_turn" if "text" in block else "tool_use",
    )
    message = {
        "id": f"msg_{serial}",
        "type": "message",
        "role": "assistant",
        "model": request["model"],
    }
    if not request.get("stream"):
        whole = {"type": "text", "text": str(reply)}
        return {
            **message,
            "content": [whole],
            "stop_reason": "end_turn",
            "usage": usage,
        }
    return [
        {
            "type": "message_start",
            "message": {**message, "content": [], "usage": usage},
        },
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage},
        {"type": "message_stop"},
    ]


def openai(reply, serial):
    if isinstance(reply, str):
        item = {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "output_text", "text": reply}],
        }
    else:
        item = {
            "type": "custom_tool_call",
            "call_id": f"call_{serial}",
            "name": reply[0],
            "input": reply[1],
        }
    return [
        {"type": "response.created", "response": {"id": f"resp_{serial}"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": f"resp_{serial}"}},
    ]


def google(reply, is_streamed):
    part = (
        {"text": reply} if isinstance(reply, str) else {"functionCall": {"name": reply[0], "args": reply[1]}}
    )
    whole = {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}
    return [whole] if is_streamed else whole


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        # After this status, Codex does without a WebSocket.
        self.send_error(426 if self.headers.get("Upgrade") else 404)

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with open("requests", "a") as log:
            print(self.path, file=log)
            serial = log.tell()
        Path("last-request").write_bytes(body)
        path, request = self.path.split("?")[0], json.loads(body)
        if path.endswith("/messages"):
            events = anthropic(request, answer(request), serial)
        elif path.endswith("/responses"):
            events = openai(answer(request), serial)
        elif path.lower().endswith("generatecontent"):
            events = google(answer(request), ":stream" in path)
        else:
            return self.send_error(404)
        self.send_response(200)
        self.send_header(
            "Content-Type",
            "text/event-stream" if isinstance(events, list) else "application/json",
        )
        self.send_header("Connection", "close")
        self.end_headers()
        if not isinstance(events, list):
            return self.wfile.write(json.dumps(events).encode())
        for event in events:
            title = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{title}data: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_):
        pass


ThreadingHTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
