import asyncio
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, Unpack

from . import _approvals, _commands, _files, _management, _watches
from ._approvals import ApprovalCallback
from ._connection import open_connection
from ._operations import Handle, Scope, awaitable, making, run_async
from ._processes import AsyncProcess
from ._types import Cell, CreateOptions, OutputCallback, PermissionRequest, Workspace
from ._watches import AsyncWatch


class AsyncHoldpen(Handle):
    """As `Holdpen`, for asyncio. Callbacks run on the event loop."""

    def __init__(
        self,
        address: str | None = None,
        *,
        token: str = "",
        binary: str | None = None,
        owner: str | None = None,
        env: Mapping[str, str] | None = None,
        ca_file: str | None = None,
        args: Sequence[str] = (),
    ) -> None:
        self._connection = open_connection(address, token, binary, owner, env, ca_file, args)
        super().__init__(Scope(self._connection, {}))

    list = awaitable(_management.find)

    async def invoke(self, method: str, params: Mapping[str, Any] | None = None) -> Any:
        # Sending a large message can wait for the server.
        return await asyncio.wrap_future(await asyncio.to_thread(self._connection.call, method, params))

    async def on(self, event: str, listener: Callable[[Any], object]) -> Callable[[], object]:
        loop = asyncio.get_running_loop()
        stop = self._connection.listen(event, lambda params: loop.call_soon_threadsafe(listener, params))
        await asyncio.to_thread(self._connection.subscribe, event)
        return stop

    async def create(
        self,
        session_id: str | None = None,
        *,
        on_approval: ApprovalCallback | None = None,
        **options: Unpack[CreateOptions],
    ) -> "AsyncSandbox":
        creation = _management.create(self._scope, session_id, options, on_approval is not None)
        sandbox = AsyncSandbox(self, await run_async(self._connection, creation))
        if on_approval:
            await sandbox.on_approval(on_approval)
        return sandbox

    async def open(self, session_id: str) -> "AsyncSandbox":
        lookup = _management.info(self._scope.narrowed(sessionId=session_id))
        return AsyncSandbox(self, await run_async(self._connection, lookup))

    async def close(self) -> None:
        await asyncio.to_thread(self._connection.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class AsyncSandbox(Handle):
    """As `Sandbox`, for asyncio."""

    def __init__(self, client: AsyncHoldpen, workspace: Workspace) -> None:
        super().__init__(client._scope.narrowed(sessionId=workspace["id"]))
        self.workspace, self._client = workspace, client
        self._stop_approving: Callable[[], object] = lambda: None
        self._cell_turn = asyncio.Lock()
        # The event loop keeps only weak references to its tasks.
        self._answering: set[asyncio.Task[None]] = set()

    spawn = awaitable(making(AsyncProcess, _commands.spawn))
    watch = awaitable(making(AsyncWatch, _watches.watch))
    execute = awaitable(_commands.execute)
    run = awaitable(_commands.run)
    processes = awaitable(_commands.processes)
    _run_code = awaitable(_commands.run_code)
    interrupt = awaitable(_commands.interrupt)
    restart_kernel = awaitable(_commands.restart_kernel)
    read_file = awaitable(_files.read_file)
    read_bytes = awaitable(_files.read_bytes)
    write_file = awaitable(_files.write_file)
    read_dir = awaitable(_files.read_dir)
    stat = awaitable(_files.stat)
    exists = awaitable(_files.exists)
    mkdir = awaitable(_files.mkdir)
    remove = awaitable(_files.remove)
    rename = awaitable(_files.rename)
    list_files = awaitable(_files.list_files)
    upload = awaitable(_files.upload)
    download = awaitable(_files.download)
    info = awaitable(_management.info)
    update = awaitable(_management.update)
    stop = awaitable(_management.stop)
    publish = awaitable(_management.publish)
    allow = awaitable(_management.allow)
    revoke = awaitable(_management.revoke)
    set_secret = awaitable(_management.set_secret)
    why = awaitable(_management.why)
    quota = awaitable(_management.quota)
    snapshot = awaitable(_management.snapshot)
    snapshots = awaitable(_management.snapshots)
    delete_snapshot = awaitable(_management.delete_snapshot)
    diff = awaitable(_management.diff)
    undo = awaitable(_management.undo)
    apply = awaitable(_management.apply)
    audit = awaitable(_management.audit)
    export_audit = awaitable(_management.export_audit)
    verify_audit = awaitable(_management.verify_audit)
    report = awaitable(_management.report)
    monitor = awaitable(_management.monitor)
    resume = awaitable(_management.resume)

    async def run_code(
        self, code: str, *, timeout: float | None = None, on_output: OutputCallback | None = None
    ) -> Cell:
        """Cells that are sent together run in that order."""
        async with self._cell_turn:
            return await self._run_code(code, timeout=timeout, on_output=on_output)

    def process(self, id: int) -> AsyncProcess:
        return AsyncProcess(self._scope.narrowed(commandId=id))

    async def fork(self, session_id: str | None = None) -> "AsyncSandbox":
        return AsyncSandbox(
            self._client, await run_async(self._scope.connection, _management.fork(self._scope, session_id))
        )

    async def on_approval(self, callback: ApprovalCallback) -> None:
        requests = _approvals.Requests(self.workspace["id"])

        async def answer(request: PermissionRequest) -> None:
            try:
                given = callback(request)
                verdict: object = await given if inspect.isawaitable(given) else given
            except Exception as error:
                verdict = error
            await run_async(self._scope.connection, _approvals.answer(self._client._scope, request, verdict))

        def hear(request: PermissionRequest) -> None:
            if requests.is_new(request):
                task = asyncio.create_task(answer(request))
                self._answering.add(task)
                task.add_done_callback(self._answering.discard)

        self._stop_approving()
        self._stop_approving = await self._client.on("permission:requested", hear)
        for request in await self._client.invoke("sandbox:getPendingPermissions", self._scope.ids):
            hear(request)

    async def destroy(self) -> None:
        self._stop_approving()
        await self._client.invoke("sandbox:destroy", self._scope.ids | {"force": True})
