import asyncio
import base64
import contextlib
import inspect
import uuid
from collections.abc import Awaitable, Callable, Mapping, Sequence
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

ApprovalCallback = Callable[[PermissionRequest], Verdict | Awaitable[Verdict]]


class AsyncHoldpen:
    """As `Holdpen`, for asyncio. Callbacks run on the event loop."""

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

    async def invoke(self, method: str, params: Mapping[str, Any] | None = None) -> Any:
        # Sending a large message can wait for the server.
        return await asyncio.wrap_future(await asyncio.to_thread(self._connection.call, method, params))

    async def on(self, event: str, listener: Callable[[Any], object]) -> Callable[[], object]:
        stop = self._listen(event, listener)
        await asyncio.to_thread(self._connection.subscribe, event)
        return stop

    def _listen(self, event: str, listener: Callable[[Any], object]) -> Callable[[], object]:
        loop = asyncio.get_running_loop()
        return self._connection.listen(event, lambda params: loop.call_soon_threadsafe(listener, params))

    async def create(
        self,
        session_id: str | None = None,
        *,
        on_approval: ApprovalCallback | None = None,
        **options: Unpack[CreateOptions],
    ) -> "AsyncSandbox":
        sandbox = AsyncSandbox(
            self, await self.invoke(*_calls.create(session_id, options, on_approval is not None))
        )
        if on_approval:
            await sandbox.on_approval(on_approval)
        return sandbox

    async def open(self, session_id: str) -> "AsyncSandbox":
        return AsyncSandbox(
            self, _calls.found(await self.invoke("sandbox:info", {"sessionId": session_id}), session_id)
        )

    async def close(self) -> None:
        await asyncio.to_thread(self._connection.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class AsyncSandbox:
    """As `Sandbox`, for asyncio."""

    def __init__(self, client: AsyncHoldpen, workspace: Workspace) -> None:
        self.workspace, self._client, self._id = workspace, client, workspace["id"]
        self._stop_approving: Callable[[], object] = lambda: None
        # The event loop keeps only weak references to its tasks.
        self._answering: set[asyncio.Task[None]] = set()

    async def execute(
        self,
        command: str,
        args: Sequence[str] = (),
        *,
        on_output: Callable[[str, Stream], object] | None = None,
        **options: Unpack[ExecuteOptions],
    ) -> Result:
        tag = str(uuid.uuid4()) if on_output else None

        def hear(output: dict[str, Any]) -> None:
            if on_output and output.get("executionId") == tag:
                on_output(output["data"], output["stream"])

        stop = self._client._listen("execute:output", hear)
        try:
            result = await self._client.invoke(*_calls.execute(self._id, command, args, options, tag))
            return cast(Result, result)
        finally:
            stop()

    async def read_file(self, path: str) -> str:
        return str((await self._client.invoke(*_calls.read_file(self._id, path, "utf8")))["content"])

    async def read_bytes(self, path: str) -> bytes:
        return base64.b64decode(
            (await self._client.invoke(*_calls.read_file(self._id, path, "base64")))["content"]
        )

    async def write_file(self, path: str, data: str | bytes) -> None:
        await self._client.invoke(*_calls.write_file(self._id, path, data))

    async def read_dir(self, path: str = ".") -> list[FileInfo]:
        return list(
            (await self._client.invoke("sandbox:readDir", {"sessionId": self._id, "path": path}))["files"]
        )

    async def on_approval(self, callback: ApprovalCallback) -> None:
        async def answer(request: PermissionRequest) -> None:
            try:
                given = callback(request)
                verdict: object = await given if inspect.isawaitable(given) else given
            except Exception as error:
                verdict = error
            with contextlib.suppress(HoldpenError):
                await self._client.invoke(*_calls.answer(request, verdict))

        def hear(request: PermissionRequest) -> None:
            if request["sandboxId"] == self._id:
                task = asyncio.create_task(answer(request))
                self._answering.add(task)
                task.add_done_callback(self._answering.discard)

        self._stop_approving()
        self._stop_approving = await self._client.on("permission:requested", hear)

    async def destroy(self) -> None:
        self._stop_approving()
        await self._client.invoke("sandbox:destroy", {"sessionId": self._id, "force": True})
