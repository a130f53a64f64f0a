import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self, Unpack

from . import _approvals, _commands, _files, _management, _operations, _watches
from ._approvals import ApprovalCallback
from ._connection import open_connection
from ._operations import Handle, Scope, blocking, making
from ._processes import Process
from ._types import CreateOptions, PermissionRequest, Workspace
from ._watches import Watch


class Holdpen(Handle):
    """Starts `holdpen serve`, which ends with this process, or joins the server at `address`.

    `address` is a socket's path, or a `ws://`, `wss://`, `http://` or `https://` URL. The last two carry no
    subscriptions. `ca_file` has the certificate to trust. A server that is joined must act for `owner`.
    `args` are more flags for one that is started, such as `["--policy", "policy.toml"]`.
    """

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
        self._listening = ThreadPoolExecutor(1)

    list = blocking(_management.find)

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
        on_approval: ApprovalCallback | None = None,
        **options: Unpack[CreateOptions],
    ) -> "Sandbox":
        """Without a `session_id` it is temporary. With `on_approval`, `ask` is on unless you set it."""
        creation = _management.create(self._scope, session_id, options, on_approval is not None)
        sandbox = Sandbox(self, _operations.run(self._connection, creation))
        if on_approval:
            sandbox.on_approval(on_approval)
        return sandbox

    def open(self, session_id: str) -> "Sandbox":
        """A workspace that exists already, by its name or its id."""
        lookup = _management.info(self._scope.narrowed(sessionId=session_id))
        return Sandbox(self, _operations.run(self._connection, lookup))

    def close(self) -> None:
        """The server then destroys this client's temporary workspaces, and keeps the others."""
        self._connection.close()
        self._listening.shutdown(wait=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Sandbox(Handle):
    """One workspace. A path is absolute, or starts at `workspace["rootPath"]` or `~`."""

    def __init__(self, client: Holdpen, workspace: Workspace) -> None:
        super().__init__(client._scope.narrowed(sessionId=workspace["id"]))
        self.workspace, self._client = workspace, client
        self._stop_approving: Callable[[], object] = lambda: None

    spawn = blocking(making(Process, _commands.spawn))
    watch = blocking(making(Watch, _watches.watch))
    execute = blocking(_commands.execute)
    run = blocking(_commands.run)
    processes = blocking(_commands.processes)
    run_code = blocking(_commands.run_code)
    interrupt = blocking(_commands.interrupt)
    restart_kernel = blocking(_commands.restart_kernel)
    read_file = blocking(_files.read_file)
    read_bytes = blocking(_files.read_bytes)
    write_file = blocking(_files.write_file)
    read_dir = blocking(_files.read_dir)
    stat = blocking(_files.stat)
    exists = blocking(_files.exists)
    mkdir = blocking(_files.mkdir)
    remove = blocking(_files.remove)
    rename = blocking(_files.rename)
    list_files = blocking(_files.list_files)
    upload = blocking(_files.upload)
    download = blocking(_files.download)
    info = blocking(_management.info)
    update = blocking(_management.update)
    stop = blocking(_management.stop)
    publish = blocking(_management.publish)
    allow = blocking(_management.allow)
    revoke = blocking(_management.revoke)
    set_secret = blocking(_management.set_secret)
    why = blocking(_management.why)
    quota = blocking(_management.quota)
    snapshot = blocking(_management.snapshot)
    snapshots = blocking(_management.snapshots)
    delete_snapshot = blocking(_management.delete_snapshot)
    diff = blocking(_management.diff)
    undo = blocking(_management.undo)
    apply = blocking(_management.apply)
    audit = blocking(_management.audit)
    export_audit = blocking(_management.export_audit)
    verify_audit = blocking(_management.verify_audit)
    report = blocking(_management.report)
    monitor = blocking(_management.monitor)
    resume = blocking(_management.resume)

    def process(self, id: int) -> Process:
        """A command that was spawned earlier, by any client."""
        return Process(self._scope.narrowed(commandId=id))

    def fork(self, session_id: str | None = None) -> "Sandbox":
        """A copy of its files and policy. Without a `session_id` it is temporary."""
        return Sandbox(
            self._client, _operations.run(self._scope.connection, _management.fork(self._scope, session_id))
        )

    def on_approval(self, callback: ApprovalCallback) -> None:
        """Answers each pending and later request, on a thread of its own. It replaces an earlier callback."""
        requests = _approvals.Requests(self.workspace["id"])

        def answer(request: PermissionRequest) -> None:
            try:
                verdict = _operations.finished(callback(request))
            except Exception as error:
                verdict = error
            _operations.run(self._scope.connection, _approvals.answer(self._client._scope, request, verdict))

        def hear(request: PermissionRequest) -> None:
            if requests.is_new(request):
                threading.Thread(target=answer, args=(request,), daemon=True).start()

        self._stop_approving()
        self._stop_approving = self._client.on("permission:requested", hear)
        for request in self._client.invoke("sandbox:getPendingPermissions", self._scope.ids):
            hear(request)

    def destroy(self) -> None:
        """Even if a command still runs. Its log stays."""
        self._stop_approving()
        self._client.invoke("sandbox:destroy", self._scope.ids | {"force": True})
