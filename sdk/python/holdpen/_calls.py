"""The method and params behind each convenience, for both clients."""

import base64
import re
import uuid
from collections.abc import Sequence
from typing import Any

from ._types import CreateOptions, ExecuteOptions, HoldpenError, PermissionRequest, Workspace

Call = tuple[str, dict[str, Any]]


def create(session_id: str | None, options: CreateOptions, has_callback: bool) -> Call:
    ask = options.get("permissions", {}).get("ask", has_callback)
    defaults = {"sessionId": session_id or str(uuid.uuid4()), "temporary": session_id is None, "ask": ask}
    given = {re.sub("_(.)", lambda found: found[1].upper(), key): value for key, value in options.items()}
    return "sandbox:create", defaults | given


def found(workspace: Workspace | None, session_id: str) -> Workspace:
    if workspace is None:
        raise HoldpenError("WORKSPACE_NOT_FOUND", f"Sandbox not found: {session_id}")
    return workspace


def execute(
    sandbox: str, command: str, args: Sequence[str], options: ExecuteOptions, tag: str | None
) -> Call:
    if isinstance(args, str):
        raise TypeError('args is a list; for a shell line, use execute("sh", ["-c", line])')
    return "sandbox:execute", {
        "sessionId": sandbox,
        "command": command,
        "args": list(args),
        "options": {**options, "executionId": tag},
    }


def read_file(sandbox: str, path: str, encoding: str) -> Call:
    return "sandbox:readFile", {"sessionId": sandbox, "path": path, "encoding": encoding}


def write_file(sandbox: str, path: str, data: str | bytes) -> Call:
    content = base64.b64encode(data.encode() if isinstance(data, str) else data).decode()
    return "sandbox:writeFile", {"sessionId": sandbox, "path": path, "content": content, "encoding": "base64"}


def answer(request: PermissionRequest, verdict: object) -> Call:
    """`verdict` is what the callback returned or raised."""
    if verdict is True or verdict == "once":
        return "sandbox:approvePermission", {"requestId": request["id"], "once": verdict == "once"}
    reason = (
        f"the approval callback failed: {verdict!r}"
        if isinstance(verdict, Exception)
        else "the app denied it"
    )
    return "sandbox:denyPermission", {"requestId": request["id"], "reason": reason}
