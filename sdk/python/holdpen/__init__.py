"""Run the commands of AI agents in holdpen sandboxes."""

from ._async import AsyncHoldpen, AsyncSandbox
from ._processes import AsyncProcess, Process
from ._records import (
    Activity,
    Applied,
    Difference,
    Entry,
    MonitorReport,
    Quotas,
    Ruling,
    Snapshot,
    Undone,
    Verification,
)
from ._sync import Holdpen, Sandbox
from ._types import (
    Cell,
    CommandInfo,
    CreateOptions,
    ExecuteOptions,
    FileEvent,
    FileInfo,
    FileStat,
    HoldpenError,
    Output,
    PermissionRequest,
    Result,
    Workspace,
)
from ._watches import AsyncWatch, Watch

__all__ = [
    "Activity",
    "Applied",
    "AsyncHoldpen",
    "AsyncProcess",
    "AsyncSandbox",
    "AsyncWatch",
    "Cell",
    "CommandInfo",
    "CreateOptions",
    "Difference",
    "Entry",
    "ExecuteOptions",
    "FileEvent",
    "FileInfo",
    "FileStat",
    "Holdpen",
    "HoldpenError",
    "MonitorReport",
    "Output",
    "PermissionRequest",
    "Process",
    "Quotas",
    "Result",
    "Ruling",
    "Sandbox",
    "Snapshot",
    "Undone",
    "Verification",
    "Watch",
    "Workspace",
]
