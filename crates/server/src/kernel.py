"""Runs inside a sandbox, between holdpen and a Jupyter kernel. Each message is a line of JSON."""

import importlib
import importlib.util
import json
import os
import queue
import subprocess
import sys
import threading
import time
from typing import Any

# holdpen keeps 8 MiB of this output at the least, so it can always read a cell's whole.
MOST_BYTES = 6 << 20
# For how many seconds a cell may ignore an interrupt.
PATIENCE = 5

cells: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
# The ids of the cells that are to stop, and of those that have not ended.
unwanted: set[str] = set()
unfinished: set[str] = set()


def say(cell: str, kind: str, value: object) -> None:
    sys.stdout.write(json.dumps({"id": cell, kind: value}) + "\n")
    sys.stdout.flush()


def fail(cell: str, name: str, value: str) -> None:
    say(cell, "error", {"name": name, "value": value, "traceback": ""})


def listen() -> None:
    for line in sys.stdin.buffer:
        message = json.loads(line)
        if "code" in message:
            unfinished.add(message["id"])
            cells.put(message)
        else:
            unwanted.update(unfinished & {message["id"]} if message["id"] else unfinished)
    os._exit(0)


def start() -> Any:
    if not importlib.util.find_spec("ipykernel"):
        if subprocess.run(
            ["pip", "install", "--quiet", "ipykernel"], stdin=subprocess.DEVNULL, stdout=2
        ).returncode:
            sys.exit("cannot install ipykernel; allow the profile pypi, or install it beforehand")
        importlib.invalidate_caches()
    # This import has to wait for that install.
    manager = importlib.import_module("jupyter_client").KernelManager(kernel_name="python3")
    manager.start_kernel(
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        extra_arguments=["--colors=nocolor", "--HistoryManager.enabled=False"],
    )
    return manager


def run(manager: Any, client: Any, cell: str, code: str) -> bool:
    """Returns whether the kernel is still of use."""
    sent = client.execute(code, allow_stdin=False, stop_on_error=False)
    left, interrupted_at, has_begun = MOST_BYTES, None, False
    while True:
        if cell in unwanted and has_begun and not interrupted_at:
            interrupted_at = time.monotonic()
            manager.interrupt_kernel()
        elif interrupted_at and time.monotonic() > interrupted_at + PATIENCE:
            fail(
                cell,
                "KernelDied",
                "the cell ignored its interrupt, so the kernel was ended, and its variables are gone",
            )
            return False
        try:
            message = client.get_iopub_msg(timeout=0.05)
        except queue.Empty:
            if manager.is_alive():
                continue
            fail(cell, "KernelDied", "the kernel has ended, and its variables are gone")
            return False
        kind, content = message["msg_type"], message["content"]
        if message["parent_header"].get("msg_id") != sent:
            continue
        if kind == "status" and content["execution_state"] == "idle":
            client.get_shell_msg(timeout=PATIENCE)
            return True
        if kind == "execute_input":
            has_begun = True
            say(cell, "count", content["execution_count"])
        elif kind == "error":
            parts = {
                "name": content["ename"],
                "value": content["evalue"],
                "traceback": "\n".join(content["traceback"]),
            }
            say(cell, "error", {key: text[-50_000:] for key, text in parts.items()})
        elif kind in ("stream", "display_data", "execute_result") and left >= 0:
            key, value = (
                (content["name"], content["text"]) if kind == "stream" else ("result", content["data"])
            )
            size = len(json.dumps(value)) + 64
            if size <= left:
                say(cell, key, value)
            else:
                if kind == "stream":
                    say(cell, key, value[: left // 12])
                say(cell, "truncated", True)
            left -= size


def main() -> None:
    threading.Thread(target=listen, daemon=True).start()
    manager = start()
    client = manager.client()
    client.start_channels()
    client.wait_for_ready(timeout=120)
    is_alive = True
    while is_alive:
        message = cells.get()
        cell = message["id"]
        if cell in unwanted:
            fail(cell, "KeyboardInterrupt", "it was interrupted before it began")
        else:
            is_alive = run(manager, client, cell, message["code"])
        unfinished.discard(cell)
        unwanted.discard(cell)
        if not is_alive:
            manager.shutdown_kernel(now=True)
        say(cell, "done", is_alive)
    os._exit(0)


main()
