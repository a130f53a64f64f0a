"""The ways to a server. Each carries whole messages."""

import contextlib
import http.client
import importlib.metadata
import json
import os
import queue
import socket
import ssl
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol
from urllib.parse import urlsplit

from ._types import unavailable


class Transport(Protocol):
    def send(self, message: bytes, call_id: int) -> None: ...

    def messages(self) -> Iterator[Any]:
        """Ends when the connection does."""

    def close(self) -> None: ...


class Lines:
    """One message a line, on a socket."""

    def __init__(self, stream: socket.socket, server: subprocess.Popen[bytes] | None = None) -> None:
        self._stream, self._server, self._turn = stream, server, threading.Lock()

    def send(self, message: bytes, call_id: int) -> None:
        with self._turn:
            self._stream.sendall(message + b"\n")

    def messages(self) -> Iterator[Any]:
        with self._stream, self._stream.makefile("rb") as lines:
            yield from map(json.loads, lines)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._stream.shutdown(socket.SHUT_RDWR)
        if self._server:
            self._server.wait()


def _find_binary() -> str:
    """The wheel's own, which is on the PATH only while its environment is active."""
    try:
        files = importlib.metadata.files("holdpen") or []
    except importlib.metadata.PackageNotFoundError:
        files = []
    return next((str(file.locate()) for file in files if file.match("bin/holdpen")), "holdpen")


def start(binary: str | None, owner: str, env: Mapping[str, str] | None, args: Sequence[str]) -> Transport:
    binary = binary or os.environ.get("HOLDPEN_BIN") or _find_binary()
    # Unlike a pipe, a socket can be shut while another thread reads it.
    ours, theirs = socket.socketpair()
    with theirs:
        try:
            argv = [binary, "serve", "--stdio", f"--owner={owner}", *args]
            server = subprocess.Popen(
                argv, stdin=theirs.fileno(), stdout=theirs.fileno(), env={**os.environ, **(env or {})}
            )
        except OSError as cause:
            ours.close()
            raise unavailable(
                f"cannot start {binary}: {cause}; install holdpen, or set HOLDPEN_BIN"
            ) from cause
    return Lines(ours, server)


def connect(address: str, token: str, ca_file: str | None) -> Transport:
    scheme = urlsplit(address).scheme
    tls = ssl.create_default_context(cafile=ca_file) if scheme in ("https", "wss") else None
    if scheme in ("http", "https"):
        return Http(address, token, tls)
    if scheme in ("ws", "wss"):
        return WebSocket(address, token, tls)
    stream = socket.socket(socket.AF_UNIX)
    try:
        stream.connect(address)
    except OSError as cause:
        stream.close()
        raise unavailable(f"cannot connect to {address}: {cause}; start `holdpen serve --socket`") from cause
    return Lines(stream)


class WebSocket:
    def __init__(self, url: str, token: str, tls: ssl.SSLContext | None) -> None:
        from websockets.exceptions import WebSocketException
        from websockets.sync.client import connect

        self._failure, self._open = WebSocketException, contextlib.ExitStack()
        try:
            headers = {"Authorization": f"Bearer {token}"}
            self._socket = self._open.enter_context(
                connect(
                    url,
                    ssl=tls,
                    compression=None,
                    additional_headers=headers,
                    max_size=None,
                    proxy=None,
                    ping_interval=None,
                )
            )
        except (OSError, WebSocketException) as cause:
            raise unavailable(
                f"cannot connect to {url}: {cause}; check the address, the token and ca_file"
            ) from cause

    def send(self, message: bytes, call_id: int) -> None:
        try:
            self._socket.send(message, text=True)
        except self._failure as cause:
            raise ConnectionError(cause) from cause

    def messages(self) -> Iterator[Any]:
        with contextlib.suppress(self._failure):
            yield from map(json.loads, self._socket)

    def close(self) -> None:
        self._open.close()


class Http:
    """A request for each call. It carries only the call's own notifications."""

    def __init__(self, url: str, token: str, tls: ssl.SSLContext | None) -> None:
        self._url, self._token, self._tls = urlsplit(url), token, tls
        self._replies: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def send(self, message: bytes, call_id: int) -> None:
        threading.Thread(target=self._post, args=(message, call_id), daemon=True).start()

    def _post(self, message: bytes, call_id: int) -> None:
        host, headers = (
            self._url.netloc,
            {"Authorization": f"Bearer {self._token}", "Accept": "application/x-ndjson"},
        )
        connection = (
            http.client.HTTPSConnection(host, context=self._tls)
            if self._tls
            else http.client.HTTPConnection(host)
        )
        try:
            with contextlib.closing(connection):
                connection.request("POST", self._url.path, message, headers)
                lines = connection.getresponse()
                while "method" in (reply := json.loads(lines.readline())):
                    self._replies.put(reply)
        except (OSError, ValueError, http.client.HTTPException) as cause:
            reply = {
                "error": {
                    "message": f"cannot call {self._url.geturl()}: {cause}",
                    "data": {"code": "SANDBOX_UNAVAILABLE"},
                }
            }
        self._replies.put({**reply, "id": call_id})

    def messages(self) -> Iterator[Any]:
        return iter(self._replies.get, None)

    def close(self) -> None:
        self._replies.put(None)
