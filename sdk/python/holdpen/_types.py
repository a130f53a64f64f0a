"""The shapes of `holdpen serve`. Results keep its camelCase keys; `holdpen serve --schema` gives them all."""

from typing import Any, Literal, NotRequired, TypedDict

Stream = Literal["stdout", "stderr"]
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
    ask_timeout: int
    strict: bool
    temporary: bool


class ExecuteOptions(TypedDict, total=False):
    cwd: str
    env: dict[str, str]
    #: In milliseconds; 0 is no limit.
    timeout: int
    stdio: Literal["pipe", "inherit"]
    input: str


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
