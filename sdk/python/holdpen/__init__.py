"""Run the commands of AI agents in holdpen sandboxes."""

from ._async import AsyncHoldpen, AsyncSandbox
from ._sync import Holdpen, Sandbox
from ._types import (
    CreateOptions,
    ExecuteOptions,
    FileInfo,
    HoldpenError,
    PermissionRequest,
    Result,
    Workspace,
)

__all__ = [
    "AsyncHoldpen",
    "AsyncSandbox",
    "CreateOptions",
    "ExecuteOptions",
    "FileInfo",
    "Holdpen",
    "HoldpenError",
    "PermissionRequest",
    "Result",
    "Sandbox",
    "Workspace",
]
