"""Inspect's `sandbox="holdpen"`, or `sandbox=("holdpen", "policy.toml")`. Each sample gets a workspace."""

import contextlib
import errno
import io
import os
import re
from collections.abc import Iterator
from typing import Literal, overload

import anyio
from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)

from .._async import AsyncHoldpen, AsyncSandbox
from .._types import HoldpenError
from ._notes import notes

ERRNOS = {
    "FILE_NOT_FOUND": errno.ENOENT,
    "PERMISSION_DENIED": errno.EACCES,
    "IS_A_DIRECTORY": errno.EISDIR,
    "NOT_A_DIRECTORY": errno.ENOTDIR,
}
CANNOT_EXECUTE = 126
# A folder and the name in it may be two words of a command, with NUL between them here.
INSPECTS_FOLDERS = re.compile(r"/var/tmp(?=[/\0](\.[0-9a-f]{16}|sandbox-services))")


@contextlib.contextmanager
def _as_inspect_expects(name: str, user: str | None) -> Iterator[None]:
    if user is not None:
        raise SandboxUserUnsupportedError(f"holdpen runs everything as one user, so not as {user!r}")
    try:
        yield
    except HoldpenError as error:
        if number := ERRNOS.get(error.code):
            raise OSError(number, f"{os.strerror(number)} ({error})", name) from error
        if error.code in ("SANDBOX_UNAVAILABLE", "WORKSPACE_NOT_FOUND"):
            raise SandboxUnavailableError(str(error)) from error
        raise


class _Limited(io.BytesIO):
    def write(self, piece: object) -> int:
        assert isinstance(piece, bytes)
        if self.tell() + len(piece) > SandboxEnvironmentLimits.MAX_READ_FILE_SIZE:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
        return super().write(piece)


@sandboxenv(name="holdpen")
class HoldpenEnvironment(SandboxEnvironment):
    def __init__(self, client: AsyncHoldpen, sandbox: AsyncSandbox) -> None:
        super().__init__()
        self.client, self.sandbox = client, sandbox

    def _placed(self, text: str) -> str:
        """Inspect puts its own tools into /var/tmp, which a sandbox may not write."""
        return INSPECTS_FOLDERS.sub(lambda _: self.sandbox.workspace["binPath"], text)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        if not isinstance(config, str | None):
            raise ValueError("holdpen's configuration is the path of a policy file")
        async with contextlib.AsyncExitStack() as unless_it_works:
            client = await unless_it_works.enter_async_context(
                AsyncHoldpen(args=["--policy", config] if config else [])
            )
            environment = cls(client, await client.create(labels={"task": task_name}))
            unless_it_works.pop_all()
        return {"default": environment}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            with anyio.CancelScope(shield=True):
                await environment.as_type(HoldpenEnvironment).client.close()

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        if any("\0" in word for word in cmd):
            raise ValueError("a command cannot hold a NUL byte")
        cmd, cwd = self._placed("\0".join(cmd)).split("\0"), self._placed(cwd or ".")
        with _as_inspect_expects(cmd[0], user):
            result = await self.sandbox.execute(
                cmd[0],
                cmd[1:],
                input=input or "",
                cwd=cwd,
                env=env or {},
                timeout=round((timeout or 0) * 1000),
            )
        stdout, stderr = result["stdout"], result["stderr"] + notes(result)
        if result["timedOut"]:
            raise SandboxTimeoutError(
                f"it timed out after {timeout} s", truncated_output=stdout + stderr, reason="command"
            )
        if result["exitCode"] == CANNOT_EXECUTE and result.get("error"):
            raise PermissionError(errno.EACCES, stderr, cmd[0])
        most = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        if result["truncated"] or max(len(stdout), len(stderr)) > most:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR, stdout[-most:])
        return ExecResult(result["exitCode"] == 0, result["exitCode"], stdout, stderr)

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        with _as_inspect_expects(file, user):
            await self.sandbox.upload(
                self._placed(file), contents.encode() if isinstance(contents, str) else contents
            )

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...

    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        with _as_inspect_expects(file, user):
            await self.sandbox.download(self._placed(file), contents := _Limited())
        return contents.getvalue().decode() if text else contents.getvalue()

    def default_polling_interval(self) -> float:
        return 0.2
