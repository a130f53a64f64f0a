"""Stands in for a model's API on 127.0.0.1:8000, and notes each request's path in the file `requests`.

To Anthropic's Messages API it answers with one call of the tool Bash, which runs its argument, and then
with what that printed. Any other request is refused.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def reply_to(request):
    parts = [
        part for turn in request["messages"] if isinstance(turn["content"], list) for part in turn["content"]
    ]
    results = [part["content"] for part in parts if part["type"] == "tool_result"]
    if results or not any(tool["name"] == "Bash" for tool in request.get("tools", [])):
        return (
            {"type": "text", "text": ""},
            {"type": "text_delta", "text": f"stand-in: {results}"},
            "end_turn",
        )
    call = {"type": "tool_use", "id": "toolu_1", "name": "Bash", "input": {}}
    return (
        call,
        {"type": "input_json_delta", "partial_json": json.dumps({"command": sys.argv[1]})},
        "tool_use",
    )


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with open("requests", "a") as log:
            print(self.path, file=log)
        if not self.path.split("?")[0].endswith("/messages"):
            return self.send_error(400)
        request = json.loads(body)
        block, delta, reason = reply_to(request)
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": request["model"],
            "usage": usage,
        }
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in [
            {"type": "message_start", "message": {**message, "content": []}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage},
            {"type": "message_stop"},
        ]:
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_):
        pass


ThreadingHTTPServer(("127.0.0.1", 8000), Handler).serve_forever()
