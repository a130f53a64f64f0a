"""The shapes of `holdpen serve`. Results keep its camelCase keys; `holdpen serve --schema` gives them all."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

Stream = Literal["stdout", "stderr"]
OutputCallback = Callable[[str, Stream], object]
Archive = Literal["tar", "tar.gz"]
#: `True` approves for the sandbox's life, and "once" for one command. Anything else, or an exception, denies.
Verdict = bool | Literal["once"]


class HoldpenError(Exception):
    """`code` is such as `PERMISSION_DENIED` or `WORKSPACE_NOT_FOUND`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def unavailable(message: str) -> HoldpenError:
    return HoldpenError("SANDBOX_UNAVAILABLE", message)


class CreateOptions(TypedDict, total=False):
    sandbox_type: str
    isolation: Literal["auto", "namespaces", "landlock"]
    image: str
    distribution: str
    namespace: str
    storage_class: str
    runtime_class_name: str
    memory_limit: str
    disk_quota: str
    permissions: dict[str, Any]
    quota: dict[str, int | str | None]
    profiles: list[str]
    ask: bool | list[str]
    #: In milliseconds.
    ask_timeout: int
    strict: bool
    temporary: bool
    #: Start as a fork of this workspace.
    from_: str
    #: Variables for every command.
    env: dict[str, str]
    labels: dict[str, str]
    #: Stop its commands when nobody has used it for so many seconds. Its files stay.
    idle_timeout: float
    #: Destroy it after so many seconds.
    lifetime: float
    #: The workspace is also `~` and `/home/user`, as in a hosted sandbox.
    home_is_workspace: bool


class ExecuteOptions(TypedDict, total=False):
    cwd: str
    env: dict[str, str]
    #: In milliseconds; 0 is no limit.
    timeout: int
    stdio: Literal["pipe", "inherit"]
    input: str | bytes


class Workspace(TypedDict):
    id: str
    sessionId: str
    status: Literal["active", "suspended", "destroyed"]
    sandboxType: str
    rootPath: str
    projectsPath: str
    nodeModulesPath: str
    pythonEnvPath: str
    binPath: str
    #: None under the backend `none`.
    permissions: dict[str, Any] | None
    quota: dict[str, int | None]
    resourceUsage: dict[str, int]
    createdAt: str
    lastAccessedAt: str
    labels: dict[str, str]
    expiresAt: NotRequired[str]
    #: From `allow` and `revoke`: what of the change a running command does not get.
    warnings: NotRequired[list[str]]


class Result(TypedDict):
    commandId: int
    stdout: str
    stderr: str
    truncated: bool
    exitCode: int
    timedOut: bool
    duration: int
    resourceUsage: dict[str, int]
    isolation: str
    guardrails: list[str]
    warnings: list[str]
    alerts: list[str]
    denials: list[dict[str, str]]
    error: NotRequired[str]
    #: Its `cwd`, if that was missing and has been made.
    createdCwd: NotRequired[str]


class CommandInfo(TypedDict):
    commandId: int
    command: str
    status: str
    detached: bool
    startedAt: str
    exitCode: int | None


class Output(NamedTuple):
    """A piece of a process's output. With a terminal, all is `stdout`."""

    stream: Stream
    text: str
    data: bytes
    #: The offset from which to read on.
    end: int
    #: How many bytes before these are no longer kept.
    skipped: int


class CellError(TypedDict):
    name: str
    value: str
    traceback: str


class Cell(TypedDict):
    #: What it displayed, and its value. Each is by media type, with images in base64.
    results: list[dict[str, Any]]
    stdout: str
    stderr: str
    error: NotRequired[CellError]
    executionCount: int | None
    #: The kernel was started for this cell, so no earlier variable exists.
    isNewKernel: bool
    timedOut: bool
    truncated: bool


class FileStat(TypedDict):
    path: str
    type: Literal["file", "folder", "link", "special"]
    size: int
    mode: int
    modifiedAt: str
    #: What a link leads to.
    target: NotRequired[str]
    targetSize: NotRequired[int]
    targetType: NotRequired[Literal["file", "folder", "special"]]
    #: It belongs to the user that commands run as.
    isOwn: bool
    #: Why a listing lacks this folder's entries.
    error: NotRequired[str]


class FileEvent(TypedDict):
    #: After "overflow", events were lost, so list the folder again.
    type: Literal["created", "modified", "removed", "overflow"]
    path: str
    isDirectory: bool


class FileInfo(TypedDict):
    name: str
    isDirectory: bool
    size: int
    modifiedAt: str


class PermissionRequest(TypedDict):
    id: str
    sessionId: str
    sandboxId: str
    type: str
    target: str
    reason: NotRequired[str]
    requestedAt: str
    status: Literal["pending", "approved", "denied"]
