"""The OpenAI Agents SDK's `SandboxRunConfig(client=HoldpenSandboxClient(client))`."""

import contextlib
import io
import tarfile
from pathlib import Path
from typing import IO, Literal, Unpack, cast
from urllib.parse import urlsplit

from agents.sandbox import (
    ExecResult,
    ExecTimeoutError,
    ExposedPortEndpoint,
    Manifest,
    SnapshotSpec,
    WorkspaceReadNotFoundError,
)
from agents.sandbox.errors import PtySessionNotFoundError
from agents.sandbox.session import SandboxSession, SandboxSessionState
from agents.sandbox.session.base_sandbox_session import BaseSandboxSession
from agents.sandbox.session.pty_types import PtyExecUpdate, truncate_text_by_tokens
from agents.sandbox.session.sandbox_client import BaseSandboxClient
from agents.sandbox.snapshot import SnapshotBase, resolve_snapshot
from agents.sandbox.types import User
from agents.sandbox.util.tar_utils import should_skip_tar_member

from .._async import AsyncHoldpen, AsyncSandbox
from .._operations import milliseconds
from .._types import CreateOptions, HoldpenError
from ._notes import notes

#: In seconds, for how long a call waits for a command that goes on.
USUAL_WAIT, LONGEST_WAIT = 10, 30


class HoldpenSessionState(SandboxSessionState):
    type: Literal["holdpen"] = "holdpen"
    sandbox_id: str


def _refuse(user: str | User | None) -> None:
    if user:
        raise ValueError("holdpen runs everything as one user; leave out `user` and `run_as`")


class HoldpenSession(BaseSandboxSession):
    state: HoldpenSessionState

    def __init__(self, sandbox: AsyncSandbox, state: HoldpenSessionState, *, is_resumed: bool) -> None:
        self.sandbox, self.state = sandbox, state
        #: How far each running command's outputs have been read.
        self._offsets: dict[int, dict[str, int]] = {}
        self._set_start_state_preserved(is_resumed)

    def _prepare_exec_command(
        self, *command: str | Path, shell: bool | list[str], user: str | User | None
    ) -> list[str]:
        _refuse(user)
        # A login shell would take the workspace's programs off the PATH.
        shell = (
            ["sh", "-c"] if shell is True else shell and ["-c" if word == "-lc" else word for word in shell]
        )
        return super()._prepare_exec_command(*command, shell=shell, user=None)

    async def _exec_internal(self, *command: str | Path, timeout: float | None = None) -> ExecResult:
        program, *args = map(str, command)
        env = await self.state.manifest.environment.resolve()
        result = await self.sandbox.execute(
            program, args, cwd=self.state.manifest.root, env=env, timeout=milliseconds(timeout) or 0
        )
        if result["timedOut"]:
            raise ExecTimeoutError(command=command, timeout_s=timeout)
        stderr = result["stderr"] + notes(result)
        return ExecResult(
            stdout=result["stdout"].encode(), stderr=stderr.encode(), exit_code=result["exitCode"]
        )

    def supports_pty(self) -> bool:
        return True

    async def pty_exec_start(
        self,
        *command: str | Path,
        timeout: float | None = None,
        shell: bool | list[str] = True,
        user: str | User | None = None,
        tty: bool = False,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> PtyExecUpdate:
        program, *args = self._prepare_exec_command(*command, shell=shell, user=user)
        env = await self.state.manifest.environment.resolve()
        process = await self.sandbox.spawn(
            program,
            args,
            cwd=self.state.manifest.root,
            env=env,
            timeout=timeout,
            terminal=(24, 80) if tty else None,
        )
        self._offsets[process.id] = {}
        return await self.pty_write_stdin(
            session_id=process.id, chars="", yield_time_s=yield_time_s, max_output_tokens=max_output_tokens
        )

    async def pty_write_stdin(
        self,
        *,
        session_id: int,
        chars: str,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> PtyExecUpdate:
        if (offsets := self._offsets.get(session_id)) is None:
            raise PtySessionNotFoundError(session_id=session_id)
        process, result, text = self.sandbox.process(session_id), None, ""
        await process.write(chars)
        with contextlib.suppress(TimeoutError):
            result = await process.wait(min(yield_time_s or USUAL_WAIT, LONGEST_WAIT))
        async for piece in process.output(**offsets, follow=False):
            text += f"[{piece.skipped} bytes left out]\n{piece.text}" if piece.skipped else piece.text
            offsets[f"{piece.stream}_offset"] = piece.end
        if result:
            del self._offsets[session_id]
        text, count = truncate_text_by_tokens(text + (notes(result) if result else ""), max_output_tokens)
        return PtyExecUpdate(
            None if result else session_id, text.encode(), result["exitCode"] if result else None, count
        )

    async def pty_terminate_all(self) -> None:
        while self._offsets:
            await self.sandbox.process(self._offsets.popitem()[0]).kill()

    async def _resolve_exposed_port(self, port: int) -> ExposedPortEndpoint:
        return ExposedPortEndpoint("127.0.0.1", urlsplit(await self.sandbox.publish(port)).port or port)

    async def read(self, path: Path, *, user: str | User | None = None) -> io.IOBase:
        _refuse(user)
        try:
            await self.sandbox.download(str(self.normalize_path(path)), contents := io.BytesIO())
        except HoldpenError as error:
            if error.code == "FILE_NOT_FOUND":
                raise WorkspaceReadNotFoundError(path=path, cause=error) from error
            raise
        contents.seek(0)
        return contents

    async def write(self, path: Path, data: io.IOBase, *, user: str | User | None = None) -> None:
        _refuse(user)
        source = data.read().encode() if isinstance(data, io.TextIOBase) else cast(IO[bytes], data)
        await self.sandbox.upload(str(self.normalize_path(path, for_write=True)), source)

    async def running(self) -> bool:
        with contextlib.suppress(HoldpenError):
            return (await self.sandbox.info())["status"] == "active"
        return False

    async def persist_workspace(self) -> io.IOBase:
        await self.sandbox.download(self.state.manifest.root, whole := io.BytesIO(), archive="tar")
        whole.seek(0)
        kept, skipped = io.BytesIO(), self._persist_workspace_skip_relpaths()
        with tarfile.open(fileobj=whole) as source, tarfile.open(fileobj=kept, mode="w") as archive:
            for member in source:
                if not should_skip_tar_member(member.name, skip_rel_paths=skipped, root_name=None):
                    archive.addfile(member, source.extractfile(member) if member.isfile() else None)
        kept.seek(0)
        return kept

    async def hydrate_workspace(self, data: io.IOBase) -> None:
        await self.sandbox.upload(self.state.manifest.root, cast(IO[bytes], data), archive="tar")


class HoldpenSandboxClient(BaseSandboxClient[None]):
    """Each session gets a workspace with these options. It goes with `client`, unless `temporary=False`."""

    backend_id = "holdpen"
    supports_default_options = True

    def __init__(
        self, client: AsyncHoldpen, *, exposed_ports: tuple[int, ...] = (), **options: Unpack[CreateOptions]
    ) -> None:
        self._client, self._ports, self._options = client, exposed_ports, options

    async def _make(self, manifest: Manifest) -> tuple[AsyncSandbox, Manifest]:
        if manifest.extra_path_grants or manifest.users or manifest.mount_targets():
            raise ValueError(
                "holdpen takes no path grants, users or mounts from a manifest; give `permissions`"
            )
        sandbox = await self._client.create(**self._options)
        return sandbox, manifest.model_copy(update={"root": sandbox.workspace["projectsPath"]})

    async def create(
        self,
        *,
        snapshot: SnapshotSpec | SnapshotBase | None = None,
        manifest: Manifest | None = None,
        options: None = None,
    ) -> SandboxSession:
        if manifest and manifest.root != Manifest().root:
            raise ValueError("holdpen chooses where a workspace lies; leave out the manifest's `root`")
        sandbox, manifest = await self._make(self._validate_manifest_for_create(manifest or Manifest()))
        own_id = sandbox.workspace["id"]
        state = HoldpenSessionState(
            sandbox_id=own_id,
            manifest=manifest,
            snapshot=resolve_snapshot(snapshot, own_id),
            exposed_ports=self._ports,
        )
        return self._wrap_session(HoldpenSession(sandbox, state, is_resumed=False))

    async def resume(self, state: SandboxSessionState) -> SandboxSession:
        """Where its workspace has gone, the framework fills a new one from its snapshot."""
        assert isinstance(state, HoldpenSessionState)
        found = await self._client.invoke("sandbox:info", {"sessionId": state.sandbox_id})
        if found:
            sandbox = AsyncSandbox(self._client, found)
        else:
            sandbox, state.manifest = await self._make(state.manifest)
            state.sandbox_id, state.workspace_root_ready = sandbox.workspace["id"], False
        return self._wrap_session(HoldpenSession(sandbox, state, is_resumed=bool(found)))

    async def delete(self, session: SandboxSession) -> SandboxSession:
        assert isinstance(session.state, HoldpenSessionState)
        if found := await self._client.invoke("sandbox:info", {"sessionId": session.state.sandbox_id}):
            await AsyncSandbox(self._client, found).destroy()
        return session

    def deserialize_session_state(self, payload: dict[str, object]) -> SandboxSessionState:
        return self._deserialize_session_state_payload(payload, HoldpenSessionState)
