"""Puts a sandbox's requests to the app's callback."""

import contextlib
import threading
from collections.abc import Awaitable, Callable

from ._operations import Operation, Scope
from ._types import HoldpenError, PermissionRequest, Verdict

ApprovalCallback = Callable[[PermissionRequest], Verdict | Awaitable[Verdict]]
REMEMBERED = 1024


class Requests:
    """A request may be both among the pending ones and in a notification."""

    def __init__(self, sandbox_id: str) -> None:
        self._sandbox_id, self._lock = sandbox_id, threading.Lock()
        self._seen: dict[str, None] = {}

    def is_new(self, request: PermissionRequest) -> bool:
        with self._lock:
            if request["sandboxId"] != self._sandbox_id or request["id"] in self._seen:
                return False
            self._seen[request["id"]] = None
            if len(self._seen) > REMEMBERED:
                del self._seen[next(iter(self._seen))]
            return True


def answer(client: Scope, request: PermissionRequest, verdict: object) -> Operation[None]:
    """`verdict` is what the callback returned or raised."""
    reason = (
        f"the approval callback failed: {verdict!r}"
        if isinstance(verdict, Exception)
        else "the app denied it"
    )
    if verdict is True or verdict == "once":
        try:
            return (
                yield from client.tell("approvePermission", requestId=request["id"], once=verdict == "once")
            )
        except HoldpenError as error:
            reason = str(error)
    # It may have been answered elsewhere, or have timed out.
    with contextlib.suppress(HoldpenError):
        yield client.call("denyPermission", requestId=request["id"], reason=reason)
