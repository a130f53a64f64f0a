"""The shapes of what holdpen keeps about a sandbox: its policy, snapshots and log."""

from typing import Any, Literal, NotRequired, TypedDict


class Ruling(TypedDict):
    allowed: bool
    reason: str
    hint: NotRequired[str]


class Quotas(TypedDict):
    quota: dict[str, int | None]
    resourceUsage: dict[str, int]


class Snapshot(TypedDict):
    name: NotRequired[str | None]
    takenAt: str
    roots: list[str]
    files: int
    bytes: int


class Difference(TypedDict):
    path: str
    change: Literal["added", "modified", "deleted"]
    type: str
    #: Someone other than the sandbox has changed it, alone or as well.
    byUser: bool
    renamedFrom: NotRequired[str]
    patch: NotRequired[str]
    commits: NotRequired[list[dict[str, str]]]


class LeftOut(TypedDict):
    path: str
    reason: str


class Undone(TypedDict):
    restored: list[str]
    refs: list[dict[str, str | None]]
    kept: list[LeftOut]
    warnings: list[str]


class Applied(TypedDict):
    applied: list[str]
    merged: list[str]
    conflicts: list[LeftOut]
    refs: list[dict[str, str | None]]
    kept: list[LeftOut]
    warnings: list[str]


class Entry(TypedDict):
    sequence: int
    action: str
    target: str
    result: Literal["allowed", "denied"]
    details: dict[str, Any]
    timestamp: str


class Verification(TypedDict):
    ok: bool
    entries: int
    firstBad: NotRequired[dict[str, Any]]


class Activity(TypedDict):
    commands: list[dict[str, Any]]
    changes: list[dict[str, Any]]
    hosts: list[dict[str, Any]]
    refusals: list[dict[str, Any]]
    alerts: list[dict[str, Any]]


class MonitorReport(TypedDict):
    riskScore: int
    riskLevel: Literal["low", "medium", "high", "critical"]
    peakScore: int
    patterns: list[dict[str, Any]]
    anomalies: list[dict[str, Any]]
