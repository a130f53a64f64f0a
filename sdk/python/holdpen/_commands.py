"""Commands and code cells."""

import base64
import contextlib
import dataclasses
import uuid
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from ._operations import Call, Operation, Scope, milliseconds
from ._types import Cell, CommandInfo, ExecuteOptions, HoldpenError, OutputCallback, Result


def _listed(args: Sequence[str]) -> list[str]:
    if isinstance(args, str):
        raise TypeError("args is a list; for a shell line, use run(line) or spawn(line, shell=True)")
    return list(args)


def _cancellable(on: Scope, call: Call, tag: str, on_output: OutputCallback | None) -> Operation[Any]:
    try:
        return (yield dataclasses.replace(call, on_output=(tag, on_output) if on_output else None))
    except GeneratorExit:
        raise
    except BaseException:
        with contextlib.suppress(HoldpenError):
            yield on.call("cancel", executionId=tag)
        raise


def _execute(
    on: Scope, command: str, args: list[str], options: Mapping[str, object], on_output: OutputCallback | None
) -> Operation[Any]:
    tag = str(uuid.uuid4())
    options = {**options, "executionId": tag, "quiet": on_output is None}
    if isinstance(given := options.get("input"), bytes):
        options = {**options, "input": base64.b64encode(given).decode(), "inputEncoding": "base64"}
    return _cancellable(on, on.call("execute", command=command, args=args, options=options), tag, on_output)


def execute(
    on: Scope,
    command: str,
    args: Sequence[str] = (),
    *,
    on_output: OutputCallback | None = None,
    **options: Unpack[ExecuteOptions],
) -> Operation[Result]:
    """No shell is used, and `timeout` is in milliseconds. A command that fails or times out is a result,
    not an error. Cancelling the call, or an exception in `on_output`, ends the command."""
    return _execute(on, command, _listed(args), options, on_output)


def run(
    on: Scope,
    line: str,
    *,
    cwd: str | None = None,
    env: Mapping[str, str] | None = None,
    input: str | bytes | None = None,
    timeout: float | None = None,
    on_output: OutputCallback | None = None,
) -> Operation[Result]:
    """As `execute`, for a shell line. `timeout` is in seconds, and 0 is no limit."""
    options = {"cwd": cwd, "env": dict(env or {}), "input": input, "timeout": milliseconds(timeout)}
    return _execute(on, line, [], options | {"shell": True}, on_output)


def spawn(
    on: Scope,
    command: str,
    args: Sequence[str] = (),
    *,
    shell: bool = False,
    cwd: str | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
    stdin: bool = False,
    terminal: tuple[int, int] | None = None,
) -> Operation[Scope]:
    """Starts a command that outlives this client. `stdin` keeps its input open, and `terminal` gives it one
    of (rows, columns)."""
    options = {"cwd": cwd, "env": dict(env or {}), "timeout": milliseconds(timeout), "shell": shell}
    size = terminal and {"rows": terminal[0], "columns": terminal[1]}
    options = options | {"stdin": stdin}
    started = yield on.call(
        "spawn", command=command, args=_listed(args), options={**options, "terminal": size}
    )
    return on.narrowed(commandId=started["commandId"])


def processes(on: Scope) -> Operation[list[CommandInfo]]:
    """Its commands, running or ended."""
    return on.ask("ps")


def run_code(
    on: Scope, code: str, *, timeout: float | None = None, on_output: OutputCallback | None = None
) -> Operation[Cell]:
    """Runs a Python cell. Its exception is in the result's `error`. Cancelling the call interrupts the cell,
    and keeps the variables."""
    tag = str(uuid.uuid4())
    call = on.call("runCode", code=code, timeout=milliseconds(timeout), executionId=tag)
    return _cancellable(on, call, tag, on_output)


def interrupt(on: Scope) -> Operation[None]:
    """Every cell that runs or waits."""
    return on.tell("interrupt")


def restart_kernel(on: Scope) -> Operation[None]:
    """Forgets the cells' variables."""
    return on.tell("restartKernel")
