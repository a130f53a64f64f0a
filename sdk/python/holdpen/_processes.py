"""The handle of a command that runs in the background."""

import base64
import codecs
from collections.abc import AsyncIterator, Iterator
from typing import cast

from ._operations import Handle, Operation, Scope, awaitable, blocking, milliseconds, run, run_async
from ._types import HoldpenError, Output, Result, Stream

PIECE = 1 << 20


def _write(on: Scope, data: str | bytes) -> Operation[None]:
    """It needs `stdin=True` or a terminal."""
    data = data.encode() if isinstance(data, str) else data
    for start in range(0, len(data), PIECE):
        yield on.call("writeInput", content=base64.b64encode(data[start : start + PIECE]).decode())


def _close_input(on: Scope) -> Operation[None]:
    """A terminal gets Ctrl-D."""
    return on.tell("writeInput", close=True)


def _resize(on: Scope, rows: int, columns: int) -> Operation[None]:
    return on.tell("resize", rows=rows, columns=columns)


def _kill(on: Scope, signal: str | int | None = None) -> Operation[None]:
    """Ends it and all that it started, or only sends a signal such as "SIGINT" to its process group."""
    return on.tell("kill", signal=signal)


def _wait(on: Scope, timeout: float | None = None) -> Operation[Result]:
    """Raises `TimeoutError` after so many seconds. Neither that nor cancelling ends the command."""
    try:
        return cast(Result, (yield on.call("wait", timeout=milliseconds(timeout))))
    except HoldpenError as error:
        if error.code == "WAIT_TIMED_OUT":
            raise TimeoutError(str(error)) from None
        raise


class _Reader:
    def __init__(self, stdout_offset: int, stderr_offset: int, follow: bool) -> None:
        self.is_done, self._follow = False, follow
        self._offsets: dict[Stream, int] = {"stdout": stdout_offset, "stderr": stderr_offset}
        # A character may be split between two pieces.
        self._decoders = {
            stream: codecs.getincrementaldecoder("utf-8")("replace") for stream in self._offsets
        }

    def read(self, on: Scope) -> Operation[list[Output]]:
        offsets = {f"{stream}Offset": offset for stream, offset in self._offsets.items()}
        reply = yield on.call("readOutput", **offsets, wait=None if self._follow else 0)
        self.is_done, outputs = reply["done"], []
        for stream, decoder in self._decoders.items():
            data, self._offsets[stream] = base64.b64decode(reply[stream]["content"]), reply[stream]["end"]
            if (text := decoder.decode(data, self.is_done)) or data:
                outputs.append(Output(stream, text, data, reply[stream]["end"], reply[stream]["skipped"]))
        self.is_done |= not self._follow and not outputs
        return outputs


class _Numbered(Handle):
    @property
    def id(self) -> int:
        """`sandbox.process(id)` gives this handle again, to any client."""
        return int(self._scope.ids["commandId"])


class Process(_Numbered):
    write = blocking(_write)
    close_input = blocking(_close_input)
    resize = blocking(_resize)
    kill = blocking(_kill)
    wait = blocking(_wait)

    def output(
        self, *, stdout_offset: int = 0, stderr_offset: int = 0, follow: bool = True
    ) -> Iterator[Output]:
        """All that it writes from these offsets on, until it ends. Without `follow`, only what is there."""
        reader = _Reader(stdout_offset, stderr_offset, follow)
        while not reader.is_done:
            yield from run(self._scope.connection, reader.read(self._scope))


class AsyncProcess(_Numbered):
    write = awaitable(_write)
    close_input = awaitable(_close_input)
    resize = awaitable(_resize)
    kill = awaitable(_kill)
    wait = awaitable(_wait)

    async def output(
        self, *, stdout_offset: int = 0, stderr_offset: int = 0, follow: bool = True
    ) -> AsyncIterator[Output]:
        """All that it writes from these offsets on, until it ends. Without `follow`, only what is there."""
        reader = _Reader(stdout_offset, stderr_offset, follow)
        while not reader.is_done:
            for output in await run_async(self._scope.connection, reader.read(self._scope)):
                yield output
