"""Files. A path is absolute, or starts in the workspace or at `~`."""

import base64
import contextlib
import io
import os
import uuid
from pathlib import Path
from typing import IO

from ._operations import Call, Operation, Scope
from ._types import Archive, FileInfo, FileStat, HoldpenError

PIECE = 1 << 20
#: A path on this machine, or an open binary file.
Local = str | os.PathLike[str] | IO[bytes]


def read_file(on: Scope, path: str) -> Operation[str]:
    return on.get("content", "readFile", path=path)


def read_bytes(on: Scope, path: str) -> Operation[bytes]:
    return base64.b64decode((yield on.call("readFile", path=path, encoding="base64"))["content"])


def write_file(on: Scope, path: str, data: str | bytes) -> Operation[None]:
    content = base64.b64encode(data.encode() if isinstance(data, str) else data).decode()
    return on.tell("writeFile", path=path, content=content, encoding="base64")


def read_dir(on: Scope, path: str = ".") -> Operation[list[FileInfo]]:
    return on.get("files", "readDir", path=path)


def stat(on: Scope, path: str) -> Operation[FileStat]:
    """A link is shown as itself."""
    return on.ask("stat", path=path)


def exists(on: Scope, path: str) -> Operation[bool]:
    return on.get("exists", "exists", path=path)


def mkdir(on: Scope, path: str) -> Operation[bool]:
    """With its parents. Returns whether it was missing."""
    return on.get("created", "mkdir", path=path)


def remove(on: Scope, path: str, *, recursive: bool = False) -> Operation[None]:
    return on.tell("remove", path=path, recursive=recursive)


def rename(on: Scope, path: str, new_path: str) -> Operation[None]:
    return on.tell("rename", path=path, newPath=new_path)


def list_files(on: Scope, path: str = ".", *, depth: int = 1) -> Operation[list[FileStat]]:
    """A depth of 0 lists all. No link is followed."""
    return on.get("files", "listFiles", path=path, depth=depth)


def _closing(stream: Scope, transfer: Operation[None]) -> Operation[None]:
    try:
        yield from transfer
    except GeneratorExit:
        raise
    except BaseException:
        with contextlib.suppress(HoldpenError):
            yield stream.call("closeStream")
        raise


def _send(stream: Scope, source: IO[bytes]) -> Operation[None]:
    while piece := source.read(PIECE):
        yield stream.call("writeStream", content=base64.b64encode(piece).decode())
    yield stream.call("writeStream", done=True)


def upload(
    on: Scope, path: str, source: Local | bytes, *, archive: Archive | None = None, mode: int | None = None
) -> Operation[None]:
    """Of any size. The file is replaced only once all has come. An archive is unpacked into the folder."""
    with contextlib.ExitStack() as opened:
        if isinstance(source, str | os.PathLike):
            source = opened.enter_context(open(source, "rb"))
        elif isinstance(source, bytes):
            source = io.BytesIO(source)
        stream = on.narrowed(**(yield on.call("upload", path=path, archive=archive, mode=mode)))
        yield from _closing(stream, _send(stream, source))


def _receive(stream: Scope, sink: IO[bytes]) -> Operation[None]:
    while not (piece := (yield stream.call("readStream")))["done"]:
        sink.write(base64.b64decode(piece["content"]))


def save(on: Scope, opening: Call, destination: Local) -> Operation[None]:
    """A failure leaves an older file at that path as it was."""
    if not isinstance(destination, str | os.PathLike):
        stream = on.narrowed(**(yield opening))
        return (yield from _closing(stream, _receive(stream, destination)))
    draft = Path(destination).with_name(f".holdpen-{uuid.uuid4().hex}")
    try:
        with draft.open("xb") as sink:
            yield from save(on, opening, sink)
        draft.replace(destination)
    finally:
        draft.unlink(missing_ok=True)


def download(on: Scope, path: str, destination: Local, *, archive: Archive | None = None) -> Operation[None]:
    """Of any size. A folder needs `archive`."""
    return save(on, on.call("download", path=path, archive=archive), destination)
