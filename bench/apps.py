"""Usage: apps.py HOLDPEN ISOLATION. It installs ipykernel into a workspace."""

import filecmp
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from holdpen import Holdpen, Sandbox

ROUNDS = 300
#: It answers each line with the seconds that a cell took in a kernel with no sandbox.
BARE = """
import sys, time, jupyter_client.manager
kernel, client = jupyter_client.manager.start_new_kernel(stderr=-3)
for _ in sys.stdin:
    start = time.perf_counter()
    client.execute_interactive("1 + 1", output_hook=lambda _: None)
    print(time.perf_counter() - start, flush=True)
kernel.shutdown_kernel(now=True)
"""


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def peak(pid: int) -> float:
    """In MiB."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def transfer(sandbox: Sandbox) -> None:
    server = int(Path(f"/proc/self/task/{os.getpid()}/children").read_text())
    with open("sent", "wb") as file:
        file.writelines(os.urandom(1 << 20) for _ in range(1024))
    times = (
        seconds(lambda: sandbox.upload("large", "sent")),
        seconds(lambda: sandbox.download("large", "back")),
    )
    assert filecmp.cmp("sent", "back", shallow=False)
    print(f"  1 GiB in {times[0]:.1f} s, and out {times[1]:.1f} s")
    print(
        f"  peak memory: {peak(server):.0f} MiB in the server, and {peak(os.getpid()):.0f} MiB in the client"
    )
    sandbox.remove("large")
    os.remove("sent")
    os.remove("back")
    os.sync()


def keystrokes(sandbox: Sandbox) -> None:
    shell = sandbox.spawn("echo ready; exec cat", shell=True, terminal=(24, 80))
    screen, times = shell.output(), []
    while "\n" not in next(screen).text:
        pass
    for _ in range(ROUNDS):
        times.append(seconds(lambda: (shell.write("x"), next(screen))) * 1000)
        time.sleep(0.01)
    usual, slow = statistics.median(times), statistics.quantiles(times, n=100)[98]
    print(f"  a keystroke echoes in {usual:.2f} ms; 99 of 100 in {slow:.2f} ms")


def cells(sandbox: Sandbox) -> None:
    assert sandbox.run_code("1 + 1")["results"] == [{"text/plain": "2"}]
    python = f"{sandbox.workspace['pythonEnvPath']}/bin/python"
    with subprocess.Popen(
        [python, "-c", BARE],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
        env=os.environ | {"HOME": os.getcwd()},
    ) as kernel:
        assert kernel.stdin and kernel.stdout
        bare, inside = [], []
        for _ in range(ROUNDS):
            kernel.stdin.write(b"\n")
            bare.append(float(kernel.stdout.readline()))
            time.sleep(0.01)
            inside.append(seconds(lambda: sandbox.run_code("1 + 1")))
            time.sleep(0.01)
    one, other = statistics.median(bare) * 1000, statistics.median(inside) * 1000
    print(f"  a warm cell: {other:.2f} ms, against {one:.2f} ms in a bare kernel: {other / one:.2f}x")


print(f"Through the Python SDK, under {sys.argv[2]}")
with Holdpen(binary=sys.argv[1]) as client:
    workspace = client.create(
        isolation="landlock" if sys.argv[2] == "landlock" else "namespaces", disk_quota="4g"
    )
    for measure in (transfer, keystrokes, cells):
        measure(workspace)
