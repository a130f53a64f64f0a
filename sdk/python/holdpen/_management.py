"""A sandbox's life, policy, snapshots and log."""

import re
import uuid
from collections.abc import Mapping, Sequence
from typing import Any, cast

from . import _files
from ._operations import Operation, Scope, milliseconds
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
from ._types import CreateOptions, HoldpenError, Workspace


def _listed(words: Sequence[str] | None) -> list[str] | None:
    return None if words is None else [words] if isinstance(words, str) else list(words)


def create(
    on: Scope, session_id: str | None, options: CreateOptions, has_callback: bool
) -> Operation[Workspace]:
    ask = options.get("permissions", {}).get("ask", has_callback)
    params: dict[str, Any] = {
        "sessionId": session_id or str(uuid.uuid4()),
        "temporary": session_id is None,
        "ask": ask,
    }
    params |= {re.sub("_(.?)", lambda found: found[1].upper(), key): value for key, value in options.items()}
    params |= {key: milliseconds(params.get(key)) for key in ("idleTimeout", "lifetime")}
    if variables := [f"{name}={value}" for name, value in params.pop("env", {}).items()]:
        permissions = params.get("permissions", {})
        params["permissions"] = permissions | {"env": [*permissions.get("env", []), *variables]}
    return on.ask("create", **params)


def find(on: Scope, labels: Mapping[str, str] | None = None) -> Operation[list[Workspace]]:
    """The workspaces that have all of these labels."""
    return on.ask("list", labels=labels and dict(labels))


def info(on: Scope) -> Operation[Workspace]:
    """As it is now."""
    if workspace := (yield on.call("info")):
        return cast(Workspace, workspace)
    raise HoldpenError("WORKSPACE_NOT_FOUND", f"Sandbox not found: {on.ids['sessionId']}")


def update(
    on: Scope,
    *,
    labels: Mapping[str, str] | None = None,
    idle_timeout: float | None = None,
    lifetime: float | None = None,
) -> Operation[Workspace]:
    """The labels replace its own. The times are in seconds, the lifetime counts from now, and 0 lifts one."""
    times = {"idleTimeout": milliseconds(idle_timeout), "lifetime": milliseconds(lifetime)}
    return on.ask("update", labels=labels and dict(labels), **times)


def stop(on: Scope) -> Operation[Workspace]:
    """Ends its commands, and keeps its files."""
    return on.ask("stop")


def publish(on: Scope, port: int) -> Operation[str]:
    """Returns the URL at which the server's machine reaches this port of the sandbox."""
    return on.get("url", "publish", port=port)


def allow(
    on: Scope, permissions: Mapping[str, Any] | None = None, *, profiles: Sequence[str] | None = None
) -> Operation[Workspace]:
    return on.ask("allow", permissions=permissions, profiles=_listed(profiles))


def revoke(
    on: Scope, permissions: Mapping[str, Any] | None = None, *, profiles: Sequence[str] | None = None
) -> Operation[Workspace]:
    return on.ask("revoke", permissions=permissions, profiles=_listed(profiles))


def set_secret(on: Scope, name: str, value: str, hosts: Sequence[str]) -> Operation[Workspace]:
    """Commands get a placeholder in that variable, and the value goes to these hosts alone.
    They must be allowed."""
    secrets = [f"{name}@{host}" for host in _listed(hosts) or []]
    return allow(on, {"secrets": secrets, "secretValues": {name: value}})


def why(on: Scope, type: str, target: str) -> Operation[Ruling]:
    """Whether the policy allows it, such as `why("network:access", "pypi.org")`."""
    return on.ask("why", type=type, target=target)


def quota(
    on: Scope, limits: Mapping[str, int | str | None] | None = None, *, reset: bool | None = None
) -> Operation[Quotas]:
    """Shows the limits and the usage, after setting those that are given."""
    return on.ask("quota", quota=limits, reset=reset)


def snapshot(on: Scope, name: str | None = None) -> Operation[Snapshot]:
    return on.ask("snapshot", name=name)


def snapshots(on: Scope) -> Operation[list[Snapshot]]:
    return on.ask("snapshots")


def delete_snapshot(on: Scope, name: str) -> Operation[None]:
    return on.tell("deleteSnapshot", name=name)


def diff(
    on: Scope,
    paths: Sequence[str] | None = None,
    *,
    to: str | None = None,
    patch: bool = False,
    fork: bool = False,
) -> Operation[list[Difference]]:
    """What has changed since a snapshot, or with `fork` since it was forked."""
    return on.ask("diff", paths=_listed(paths), to=to, patch=patch, fork=fork)


def undo(
    on: Scope,
    paths: Sequence[str] | None = None,
    *,
    to: str | None = None,
    force: bool = False,
    redo: bool = False,
) -> Operation[Undone]:
    """Goes back to a snapshot, by default the last."""
    return on.ask("undo", paths=_listed(paths), to=to, force=force, redo=redo)


def fork(on: Scope, session_id: str | None) -> Operation[Workspace]:
    return on.ask("fork", newSessionId=session_id or str(uuid.uuid4()), temporary=session_id is None)


def apply(on: Scope, paths: Sequence[str] | None = None) -> Operation[Applied]:
    """Brings this fork's changes into the sandbox that it was forked from."""
    return on.ask("apply", paths=_listed(paths))


def audit(
    on: Scope,
    *,
    limit: int | None = None,
    actions: Sequence[str] | None = None,
    denied: bool | None = None,
    since: str | None = None,
    search: str | None = None,
    after: int | None = None,
    before: int | None = None,
) -> Operation[list[Entry]]:
    """The last 1,000 entries, or as many as `limit` says. `after` and `before` take an entry's `sequence`."""
    return on.ask(
        "audit",
        limit=limit,
        actions=_listed(actions),
        denied=denied,
        since=since,
        search=search,
        after=after,
        before=before,
    )


def export_audit(on: Scope, destination: _files.Local) -> Operation[None]:
    """The whole log, as `holdpen audit verify --file` checks it."""
    return _files.save(on, on.call("exportAudit"), destination)


def verify_audit(on: Scope) -> Operation[Verification]:
    return on.ask("verifyAudit")


def report(on: Scope) -> Operation[Activity]:
    """What it has done."""
    return on.ask("report")


def monitor(on: Scope) -> Operation[MonitorReport]:
    return on.ask("monitor")


def resume(on: Scope) -> Operation[Workspace]:
    """Lets a sandbox go on that the monitor has suspended."""
    return on.ask("resume")
