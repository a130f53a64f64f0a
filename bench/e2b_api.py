"""Usage: e2b_api.py HOLDPEN ISOLATION, with E2B's SDK installed."""

import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from e2b import Sandbox

ROUNDS, LIVE = 50, 100


def milliseconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1000


def start() -> None:
    made.append(Sandbox.create())
    assert made[-1].commands.run("echo ran").stdout == "ran\n"


def tree(pid: str) -> list[str]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [pid, *(one for path in lists for child in path.read_text().split() for one in tree(child))]


def memory(pid: str) -> float:
    """Proportional, in MiB."""
    return int(re.findall(r"Pss:\s*(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())[0]) / 1024


made: list[Sandbox] = []
with subprocess.Popen(
    [sys.argv[1], "serve", "--stdio", "--e2b", "--isolation", sys.argv[2]],
    stdin=subprocess.PIPE,
    stderr=subprocess.PIPE,
    text=True,
) as server:
    assert server.stderr
    os.environ.update(re.findall(r"(E2B_\w+)=(\S+)", server.stderr.readline()))
    bare, inside = [], []
    try:
        for _ in range(ROUNDS):
            bare.append(milliseconds(lambda: subprocess.run(["/usr/bin/python3", "-c", "pass"], check=True)))
            inside.append(milliseconds(start))
            made.pop().kill()
        one, other = statistics.median(bare), statistics.median(inside)
        print(f"E2B's SDK, under {sys.argv[2]}")
        print(f"  create and run: {other:.1f} ms, against {one:.1f} ms for a bare Python: {other / one:.1f}x")
        for _ in range(LIVE):
            start()
            made[-1].commands.run("sleep 600", background=True, timeout=0).disconnect()
        pattern = "|".join(f"__supervise {sandbox.sandbox_id}" for sandbox in made)
        supervisors = subprocess.run(
            ["pgrep", "-f", pattern], stdout=subprocess.PIPE, text=True
        ).stdout.split()
        assert len(supervisors) >= LIVE
        total = sum(map(memory, {one for pid in [str(server.pid), *supervisors] for one in tree(pid)}))
        print(f"  {LIVE} at once, each with a command: {total:.0f} MiB with the server")
    finally:
        for sandbox in made:
            sandbox.kill()
