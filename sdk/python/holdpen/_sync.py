import base64
import contextlib
import queue
import threading
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self, Unpack, cast

from . import _calls, _transports
from ._connection import Connection
from ._types import (
    CreateOptions,
    ExecuteOptions,
    FileInfo,
    HoldpenError,
    PermissionRequest,
    Result,
    Stream,
    Verdict,
    Workspace,
)


class Holdpen:
    """Starts `holdpen serve`, which ends with this process, or joins the server at `address`.

    `address` is a socket's path, or a `ws://` or `http://` URL. The last carries no notifications.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        token: str = "",
        binary: str | None = None,
        owner: str = "rpc",
        env: Mapping[str, str] | None = None,
    ) -> None:
        self._connection = Connection(
            _transports.connect(address, token) if address else _transports.start(binary, owner, env)
        )
        self._listening = ThreadPoolExecutor(1)

    def invoke(self, method: str, params: Mapping[str, Any] | None = None) -> Any:
        """Calls any method by its channel's name."""
        return self._connection.call(method, params).result()

    def on(self, event: str, listener: Callable[[Any], object]) -> Callable[[], object]:
        """Listeners run in order, on one other thread. Returns a way to stop."""
        stop = self._connection.listen(event, lambda params: self._listening.submit(listener, params))
        self._connection.subscribe(event)
        return stop

    def create(
        self,
        session_id: str | None = None,
        *,
        on_approval: Callable[[PermissionRequest], Verdict] | None = None,
        **options: Unpack[CreateOptions],
    ) -> "Sandbox":
        """Without a `session_id` it is temporary. With `on_approval`, `ask` is on unless you set it."""
        sandbox = Sandbox(self, self.invoke(*_calls.create(session_id, options, on_approval is not None)))
        if on_approval:
            sandbox.on_approval(on_approval)
        return sandbox

    def open(self, session_id: str) -> "Sandbox":
        """A workspace that exists already, by its name or its id."""
        return Sandbox(self, _calls.found(self.invoke("sandbox:info", {"sessionId": session_id}), session_id))

    def close(self) -> None:
        """The server then destroys this client's temporary workspaces, and keeps the others."""
        self._connection.close()
        self._listening.shutdown(wait=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Sandbox:
    """One workspace. Paths are relative to `workspace["rootPath"]`."""

    def __init__(self, client: Holdpen, workspace: Workspace) -> None:
        self.workspace, self._client, self._id = workspace, client, workspace["id"]
        self._stop_approving: Callable[[], object] = lambda: None

    def execute(
        self,
        command: str,
        args: Sequence[str] = (),
        *,
        on_output: Callable[[str, Stream], object] | None = None,
        **options: Unpack[ExecuteOptions],
    ) -> Result:
        """No shell is used. A command that fails or times out is a result, not an error."""
        tag, connection = str(uuid.uuid4()) if on_output else None, self._client._connection
        outputs: queue.SimpleQueue[Any] = queue.SimpleQueue()

        def hear(output: dict[str, Any]) -> None:
            if tag and output.get("executionId") == tag:
                outputs.put(output)

        stop = connection.listen("execute:output", hear)
        try:
            reply = connection.call(*_calls.execute(self._id, command, args, options, tag))
            reply.add_done_callback(lambda _: outputs.put(None))
            while on_output and (output := outputs.get()):
                on_output(output["data"], output["stream"])
            return cast(Result, reply.result())
        finally:
            stop()

    def read_file(self, path: str) -> str:
        return str(self._client.invoke(*_calls.read_file(self._id, path, "utf8"))["content"])

    def read_bytes(self, path: str) -> bytes:
        return base64.b64decode(self._client.invoke(*_calls.read_file(self._id, path, "base64"))["content"])

    def write_file(self, path: str, data: str | bytes) -> None:
        self._client.invoke(*_calls.write_file(self._id, path, data))

    def read_dir(self, path: str = ".") -> list[FileInfo]:
        return list(self._client.invoke("sandbox:readDir", {"sessionId": self._id, "path": path})["files"])

    def on_approval(self, callback: Callable[[PermissionRequest], Verdict]) -> None:
        """Answers each later request, on a thread of its own. It replaces an earlier callback."""

        def answer(request: PermissionRequest) -> None:
            try:
                verdict: object = callback(request)
            except Exception as error:
                verdict = error
            # It may have been answered elsewhere, or have timed out.
            with contextlib.suppress(HoldpenError):
                self._client.invoke(*_calls.answer(request, verdict))

        def hear(request: PermissionRequest) -> None:
            if request["sandboxId"] == self._id:
                threading.Thread(target=answer, args=(request,), daemon=True).start()

        self._stop_approving()
        self._stop_approving = self._client.on("permission:requested", hear)

    def destroy(self) -> None:
        """Even if a command still runs. Its log stays."""
        self._stop_approving()
        self._client.invoke("sandbox:destroy", {"sessionId": self._id, "force": True})
