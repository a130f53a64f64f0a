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
MOST_PRINTED, MOST_DISPLAYED = 3 << 20, 4 << 20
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


def install() -> None:
    """It is looked for before each cell, since an `undo` may take it from under a running kernel."""
    importlib.invalidate_caches()
    found = importlib.util.find_spec("ipykernel")
    if not found or not os.path.exists(found.origin or ""):
        if subprocess.run(
            ["pip", "install", "--quiet", "ipykernel"], stdin=subprocess.DEVNULL, stdout=2
        ).returncode:
            sys.exit("cannot install ipykernel; allow the profile pypi, or install it beforehand")
        importlib.invalidate_caches()


def start() -> Any:
    install()
    # This import has to wait for that install.
    manager = importlib.import_module("jupyter_client").KernelManager(kernel_name="python3")
    manager.start_kernel(
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        extra_arguments=["--colors=nocolor", "--HistoryManager.enabled=False"],
    )
    return manager


class Outputs:
    """What is printed goes out at once. What is displayed waits, since a cell may update or clear it."""

    def __init__(self, cell: str) -> None:
        self.cell, self.left, self.has_failed, self.is_cut = cell, MOST_PRINTED, False, False
        #: Each with its display's id and its size.
        self.displayed: list[tuple[object, int, object]] = []

    def take(self, kind: str, content: dict[str, Any]) -> None:
        name = content.get("transient", {}).get("display_id")
        if kind == "stream":
            self.print(content["name"], content["text"])
        elif kind in ("display_data", "execute_result"):
            self.display(len(self.displayed), name, content["data"])
        elif kind == "update_display_data":
            for index in [index for index, one in enumerate(self.displayed) if one[0] == name]:
                self.display(index, name, content["data"])
        elif kind == "clear_output":
            self.displayed.clear()
        elif kind == "error" or (content.get("status") == "error" and not self.has_failed):
            self.has_failed = True
            parts = {
                "name": content["ename"],
                "value": content["evalue"],
                "traceback": "\n".join(content["traceback"]),
            }
            say(self.cell, "error", {key: text[-20_000:] for key, text in parts.items()})
        # The help that `name?` gives.
        for page in content.get("payload", []):
            if page["source"] == "page":
                self.display(len(self.displayed), None, page["data"])

    def print(self, stream: str, text: str) -> None:
        while (size := len(json.dumps(text)) + 64) > self.left and text:
            text, self.is_cut = text[: len(text) * self.left // size], True
        if text:
            say(self.cell, stream, text)
            self.left = 0 if self.is_cut else self.left - size

    def display(self, index: int, name: object, data: object) -> None:
        size = len(json.dumps(data)) + 64
        if size + sum(one[1] for one in self.displayed) > MOST_DISPLAYED:
            self.is_cut = True
        else:
            self.displayed[index : index + 1] = [(name, size, data)]

    def flush(self) -> None:
        for _, _, data in self.displayed:
            say(self.cell, "result", data)
        if self.is_cut:
            say(self.cell, "truncated", True)


def run(manager: Any, client: Any, cell: str, code: str, outputs: Outputs) -> bool:
    """Returns whether the kernel is still of use."""
    sent = client.execute(code, allow_stdin=False, stop_on_error=False)
    interrupted_at, has_begun = None, False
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
            if not manager.is_alive():
                fail(cell, "KernelDied", "the kernel has ended, and its variables are gone")
                return False
            # A cell that awaits gets its interrupt only once something wakes the kernel's event loop.
            if interrupted_at:
                client.kernel_info()
            continue
        kind, content = message["msg_type"], message["content"]
        if message["parent_header"].get("msg_id") != sent:
            continue
        if kind == "status" and content["execution_state"] == "idle":
            while (reply := client.get_shell_msg(timeout=PATIENCE))["parent_header"]["msg_id"] != sent:
                pass
            outputs.take(reply["msg_type"], reply["content"])
            return True
        if kind == "execute_input":
            has_begun = True
            say(cell, "count", content["execution_count"])
        outputs.take(kind, content)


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
            install()
            is_alive = run(manager, client, cell, message["code"], outputs := Outputs(cell))
            outputs.flush()
        unfinished.discard(cell)
        unwanted.discard(cell)
        if not is_alive:
            manager.shutdown_kernel(now=True)
        say(cell, "done", is_alive)
    os._exit(0)


main()
