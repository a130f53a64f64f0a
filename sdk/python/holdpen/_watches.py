"""The handle of a watched folder."""

import base64
import json
from collections import deque
from typing import Self

from ._operations import Handle, Operation, Scope, milliseconds, run, run_async
from ._types import FileEvent, HoldpenError


def watch(on: Scope, path: str = ".", *, recursive: bool = False) -> Operation[Scope]:
    """Tells of every change from now until it is closed."""
    return on.narrowed(**(yield on.call("watch", path=path, recursive=recursive)))


class _Events(Handle):
    def __init__(self, scope: Scope) -> None:
        super().__init__(scope)
        self._is_done, self._rest = False, b""
        self._ready: deque[FileEvent] = deque()

    def _fetch(self, timeout: float | None) -> Operation[None]:
        try:
            piece = yield self._scope.call("readStream", wait=milliseconds(timeout))
        except HoldpenError:
            # Another thread or task has closed it meanwhile.
            if self._is_done:
                return
            raise
        *lines, self._rest = (self._rest + base64.b64decode(piece["content"])).split(b"\n")
        self._is_done |= piece["done"]
        self._ready.extend(map(json.loads, lines))

    def _read(self, timeout: float) -> Operation[list[FileEvent]]:
        if not self._ready and not self._is_done:
            yield from self._fetch(timeout)
        return [self._ready.popleft() for _ in range(len(self._ready))]

    def _next(self) -> Operation[FileEvent | None]:
        while not self._ready and not self._is_done:
            yield from self._fetch(1)
        return self._ready.popleft() if self._ready else None

    def _close(self) -> Operation[None]:
        self._is_done = True
        return self._scope.tell("closeStream")


class Watch(_Events):
    """Iterating over it waits for each event."""

    def read(self, timeout: float = 0) -> list[FileEvent]:
        """The events that have come. It waits so many seconds for the first, and 60 at most."""
        return run(self._scope.connection, self._read(timeout))

    def close(self) -> None:
        run(self._scope.connection, self._close())

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> FileEvent:
        if event := run(self._scope.connection, self._next()):
            return event
        raise StopIteration

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncWatch(_Events):
    """As `Watch`, for asyncio."""

    async def read(self, timeout: float = 0) -> list[FileEvent]:
        return await run_async(self._scope.connection, self._read(timeout))

    async def close(self) -> None:
        await run_async(self._scope.connection, self._close())

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> FileEvent:
        if event := await run_async(self._scope.connection, self._next()):
            return event
        raise StopAsyncIteration

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
