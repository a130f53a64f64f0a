"""An operation is a generator that yields calls and is sent their results. So each is written once, and
`blocking` or `awaitable` makes it a method of the sync or the async client."""

import asyncio
import functools
import inspect
import math
import queue
from collections.abc import Callable, Coroutine, Generator
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from ._connection import Connection
from ._types import OutputCallback

P = ParamSpec("P")
R = TypeVar("R")
H = TypeVar("H")


@dataclass(frozen=True)
class Call:
    method: str
    params: dict[str, Any]
    #: With the `executionId` whose output it hears.
    on_output: tuple[str, OutputCallback] | None = None


Operation = Generator[Call, Any, R]


@dataclass(frozen=True)
class Scope:
    """What calls are about: a sandbox, and perhaps one of its commands or streams."""

    connection: Connection
    ids: dict[str, Any]

    def call(self, method: str, **params: object) -> Call:
        given = {key: value for key, value in params.items() if value is not None}
        return Call(f"sandbox:{method}", self.ids | given)

    def ask(self, method: str, **params: object) -> Operation[Any]:
        return (yield self.call(method, **params))

    def get(self, key: str, method: str, **params: object) -> Operation[Any]:
        return (yield self.call(method, **params))[key]

    def tell(self, method: str, **params: object) -> Operation[None]:
        yield self.call(method, **params)

    def narrowed(self, **ids: object) -> "Scope":
        return Scope(self.connection, self.ids | ids)


class Handle:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope


def milliseconds(seconds: float | None) -> int | None:
    """0 means no limit, so nothing else is rounded to it."""
    if seconds is not None and seconds < 0:
        raise ValueError(f"{seconds} seconds is less than none; give 0 or more")
    return None if seconds is None else math.ceil(seconds * 1000)


def making(handle: Callable[[R], H], operation: Callable[P, Operation[R]]) -> Callable[P, Operation[H]]:
    @functools.wraps(operation)
    def made(*args: P.args, **options: P.kwargs) -> Operation[H]:
        return handle((yield from operation(*args, **options)))

    return made


def finished(value: object) -> object:
    """For what a callback of the sync client returns."""
    if inspect.iscoroutine(value):
        return asyncio.run(value)
    return value


def _listen(connection: Connection, call: Call, put: Callable[[Any], object]) -> Callable[[], object]:
    def hear(output: dict[str, Any]) -> None:
        if call.on_output and output.get("executionId") == call.on_output[0]:
            put((output["data"], output["stream"]))

    return connection.listen("execute:output", hear)


def _call(connection: Connection, call: Call) -> Any:
    outputs: queue.SimpleQueue[Any] = queue.SimpleQueue()
    stop = _listen(connection, call, outputs.put)
    try:
        reply = connection.call(call.method, call.params)
        reply.add_done_callback(lambda _: outputs.put(None))
        while call.on_output and (output := outputs.get()):
            finished(call.on_output[1](*output))
        return reply.result()
    finally:
        stop()


async def call_async(connection: Connection, call: Call) -> Any:
    outputs: asyncio.Queue[Any] = asyncio.Queue()
    loop = asyncio.get_running_loop()
    stop = _listen(connection, call, lambda output: loop.call_soon_threadsafe(outputs.put_nowait, output))
    try:
        # Sending a large message can wait for the server.
        reply = asyncio.wrap_future(await asyncio.to_thread(connection.call, call.method, call.params))
        reply.add_done_callback(lambda _: outputs.put_nowait(None))
        # Asking for the exception keeps asyncio from reporting it where a callback has failed first.
        reply.add_done_callback(lambda done: done.cancelled() or done.exception())
        while call.on_output and (output := await outputs.get()):
            if inspect.isawaitable(given := call.on_output[1](*output)):
                await given
        return await reply
    finally:
        stop()


def run(connection: Connection, operation: Operation[R]) -> R:
    """The operation sees every exception, Ctrl-C too, so that it can clean up."""
    try:
        call = next(operation)
        while True:
            try:
                result = _call(connection, call)
            except BaseException as error:
                call = operation.throw(error)
            else:
                call = operation.send(result)
    except StopIteration as end:
        return cast(R, end.value)


async def run_async(connection: Connection, operation: Operation[R]) -> R:
    try:
        call = next(operation)
        while True:
            try:
                result = await call_async(connection, call)
            except GeneratorExit:
                raise
            except BaseException as error:
                call = operation.throw(error)
            else:
                call = operation.send(result)
    except StopIteration as end:
        return cast(R, end.value)


def blocking(operation: Callable[Concatenate[Scope, P], Operation[R]]) -> Callable[Concatenate[Handle, P], R]:
    @functools.wraps(operation)
    def method(self: Handle, /, *args: P.args, **options: P.kwargs) -> R:
        return run(self._scope.connection, operation(self._scope, *args, **options))

    return method


def awaitable(
    operation: Callable[Concatenate[Scope, P], Operation[R]],
) -> Callable[Concatenate[Handle, P], Coroutine[Any, Any, R]]:
    @functools.wraps(operation)
    async def method(self: Handle, /, *args: P.args, **options: P.kwargs) -> R:
        return await run_async(self._scope.connection, operation(self._scope, *args, **options))

    return method
