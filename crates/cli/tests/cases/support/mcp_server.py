"""An MCP server on standard input and output, whose one tool `shout` gives its text back in capitals."""

import json
import sys

TOOL = {
    "name": "shout",
    "description": "Shouts",
    "inputSchema": {"type": "object", "properties": {"text": {"type": "string"}}},
}

for line in sys.stdin:
    request = json.loads(line)
    method, params = request.get("method"), request.get("params", {})
    if method == "initialize":
        about = {"name": "own", "version": "1"}
        reply = {
            "protocolVersion": params["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": about,
        }
    elif method == "tools/list":
        reply = {"tools": [TOOL]}
    elif method == "tools/call":
        reply = {
            "content": [
                {
                    "type": "text",
                    "text": params["arguments"]["text"].upper() + " FROM MCP",
                }
            ]
        }
    else:
        reply = None
    if "id" in request:
        body = {"result": reply} if reply else {"error": {"code": -32601, "message": "no such method"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **body}), flush=True)
