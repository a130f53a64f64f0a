"""Matches replies to calls, on a thread of its own. Both the sync and the async client rest on it."""

import atexit
import contextlib
import itertools
import json
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from . import _transports
from ._transports import Transport
from ._types import HoldpenError, unavailable

LONGEST_MESSAGE = 64 << 20
Listener = Callable[[Any], object]


class Connection:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._ids = itertools.count(1)
        self._lock, self._subscribing = threading.Lock(), threading.Lock()
        self._waiting: dict[int, Future[Any]] | None = {}
        self._listeners: dict[object, tuple[str, Listener]] = {}
        self._subscribed: set[str] = set()
        threading.Thread(target=self._read, daemon=True).start()
        atexit.register(self.close)

    def call(self, method: str, params: object) -> Future[Any]:
        call_id = next(self._ids)
        message = json.dumps(
            {"jsonrpc": "2.0", "id": call_id, "method": method, "params": params},
            ensure_ascii=False,
            default=os.fspath,
        ).encode()
        if len(message) > LONGEST_MESSAGE:
            raise HoldpenError("CONFIG_INVALID", "the message is longer than 64 MiB; use upload")
        reply: Future[Any] = Future()
        # From here on it cannot be cancelled, so its reply always has somewhere to go.
        reply.set_running_or_notify_cancel()
        with self._lock:
            if self._waiting is None:
                raise unavailable("the connection to holdpen is closed")
            self._waiting[call_id] = reply
        try:
            self._transport.send(message, call_id)
        except OSError as cause:
            raise unavailable(f"the connection to holdpen is closed: {cause}") from cause
        return reply

    def listen(self, event: str, listener: Listener) -> Callable[[], object]:
        """The listener runs on the reading thread, so it must not wait. Returns a way to stop."""
        key = object()
        self._listeners[key] = (event, listener)
        return lambda: self._listeners.pop(key, None)

    def subscribe(self, event: str) -> None:
        with self._subscribing:
            self.call("sandbox:subscribe", {"events": sorted(self._subscribed | {event})}).result()
            self._subscribed.add(event)

    def close(self) -> None:
        atexit.unregister(self.close)
        self._transport.close()

    def _read(self) -> None:
        try:
            with contextlib.suppress(OSError, ValueError):
                for message in self._transport.messages():
                    self._hear(message)
        finally:
            with self._lock:
                waiting, self._waiting = self._waiting or {}, None
            for reply in waiting.values():
                reply.set_exception(
                    unavailable("the connection to holdpen has closed; its standard error may say why")
                )

    def _hear(self, message: dict[str, Any]) -> None:
        for event, listener in self._listeners.copy().values():
            if event == message.get("method"):
                # An event loop may have closed since its listener was added.
                with contextlib.suppress(RuntimeError):
                    listener(message["params"])
        reply = (self._waiting or {}).pop(message.get("id", 0), None)
        if reply and "error" in message:
            reply.set_exception(HoldpenError(message["error"]["data"]["code"], message["error"]["message"]))
        elif reply:
            reply.set_result(message["result"])


def open_connection(
    address: str | None,
    token: str,
    binary: str | None,
    owner: str | None,
    env: Mapping[str, str] | None,
    ca_file: str | None,
    args: Sequence[str],
) -> Connection:
    if not address:
        return Connection(_transports.start(binary, owner or "rpc", env, args))
    if args:
        raise HoldpenError(
            "CONFIG_INVALID", "`args` are for a server that this client starts; leave them out"
        )
    with contextlib.ExitStack() as unless_it_fits:
        connection = Connection(_transports.connect(address, token, ca_file))
        unless_it_fits.callback(connection.close)
        if owner and (actual := connection.call("sandbox:status", None).result()["owner"]) != owner:
            raise HoldpenError(
                "CONFIG_INVALID",
                f"this connection acts for the owner {actual}, and not for {owner}; "
                f"use a token from `holdpen token create {owner}`, or leave out `owner`",
            )
        unless_it_fits.pop_all()
    return connection
