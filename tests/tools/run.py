"""Runs each job bare and under both isolations, and prints a table of how the results compare.

scripts/test-tools installs the tools, and starts this as root.
"""

import argparse
import os
import shlex
import sys
import tempfile
import textwrap
import time
from collections import Counter
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from job import Job, load_jobs
from machine import Machine, SetupFailed
from result import Result

ISOLATIONS = ["namespaces", "landlock"]
# Of every 45 jobs, 40 must need no further flag.
SAME, OF = 40, 45


class Kind(Enum):
    SAME = "same"
    HINTED = "with the first hint"
    REFUSED = "says that it cannot work"
    DIFFERS = "differs"
    ERROR = "error"


@dataclass(frozen=True)
class Outcome:
    kind: Kind
    # What the table adds to the kind.
    note: str = ""
    # What went wrong, in full.
    report: str = ""


def problems(job: Job, bare: Result, inside: Result) -> list[str]:
    found = inside.differences_from(bare)
    noise = [line for line in inside.messages.splitlines() if not any(words in line for words in job.says)]
    if inside.succeeded and noise:
        found.append(f"noise: {noise[0]}")
    return found + missing_words(job.says, inside)


def refusal_problems(job: Job, inside: Result) -> list[str]:
    found = missing_words(job.cannot, inside)
    if inside.succeeded:
        found.append("it succeeded")
    if inside.first_hint or "--ask" in inside.messages:
        found.append("the hint names a flag, and none can help")
    return found


def missing_words(words: list[str], inside: Result) -> list[str]:
    return [f"holdpen's message lacks {word!r}" for word in words if word not in inside.messages]


def describe(found: list[str], result: Result) -> str:
    lines = list(found)
    for title, part in (("standard error", result.stderr.splitlines()), ("denied", result.denials)):
        if part:
            lines += [f"{title}:", *(f"  {line[:400]}" for line in part[-20:])]
    return "\n".join(lines)


def judge(machine: Machine, job: Job, bare: Result, isolation: str) -> Outcome:
    inside = machine.run_inside(job, isolation, [])
    if job.cannot:
        if found := refusal_problems(job, inside):
            return Outcome(Kind.DIFFERS, report=describe(found, inside))
        return Outcome(Kind.REFUSED, " (bare fails too)" if job.fails_bare else "")
    found = problems(job, bare, inside)
    if not found:
        return Outcome(Kind.SAME)
    report = describe(found, inside)
    hint = inside.first_hint
    # A job with the machine's network must reach its registry and nothing else.
    opens_host = job.uses_registry and "--allowed-hosts" in hint
    if hint and not opens_host and inside.differences_from(bare):
        again = machine.run_inside(job, isolation, hint)
        found = problems(job, bare, again)
        flags = shlex.join(hint).replace(str(machine.home), "~")
        if not found:
            return Outcome(Kind.HINTED, f": `{flags}`")
        report += f"\nwith the first hint, {flags}:\n" + textwrap.indent(describe(found, again), "  ")
    return Outcome(Kind.DIFFERS, report=report)


def run_job(machine: Machine, job: Job) -> list[Outcome]:
    """One outcome for each isolation."""
    try:
        bare = machine.run_bare(job)
        if bare.succeeded != job.fails_bare and "the check failed" not in bare.check:
            return [judge(machine, job, bare, isolation) for isolation in ISOLATIONS]
        report = describe([f"the bare run's exit status: {bare.status}", bare.stdout, bare.check], bare)
    except SetupFailed as log:
        report = f"the set-up failed:\n{log}"
    return [Outcome(Kind.ERROR, report=report) for _ in ISOLATIONS]


def print_reports(row: list[Outcome]) -> None:
    """Prints a report once if the isolations share it."""
    isolations: dict[str, list[str]] = {}
    for isolation, outcome in zip(ISOLATIONS, row, strict=True):
        if outcome.report:
            isolations.setdefault(outcome.report, []).append(isolation)
    for report, names in isolations.items():
        print(f"  {' and '.join(names)}:", textwrap.indent(report, "    "), sep="\n", file=sys.stderr)


def print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in [rows[0], ["-" * width for width in widths], *rows[1:]]:
        print("|", " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)), "|")


def summarize(outcomes: dict[str, list[Outcome]], *, every_job: bool) -> bool:
    """Prints the table and the counts, and says whether they pass."""
    rows = [[name, *(each.kind.value + each.note for each in row)] for name, row in outcomes.items()]
    print_table([["Job", *ISOLATIONS], *rows])
    print()
    passed = True
    for column, isolation in enumerate(ISOLATIONS):
        counts = Counter(row[column].kind for row in outcomes.values())
        parts = ", ".join(f"{kind.value} {counts[kind]}" for kind in Kind if counts[kind])
        print(f"{isolation}, of {len(outcomes)} jobs: {parts}")
        if counts[Kind.DIFFERS] or counts[Kind.ERROR]:
            passed = False
        # A few chosen jobs are no sample of the whole.
        if every_job and counts[Kind.SAME] * OF < SAME * len(outcomes):
            print(f"{isolation}: fewer than {SAME} in {OF} need no further flag")
            passed = False
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, required=True)
    parser.add_argument("--tools", type=Path, required=True, help="where the tools are installed")
    parser.add_argument("--settings-from", type=Path, required=True, help="a home with registry settings")
    parser.add_argument("words", nargs="*", help="run only the jobs whose names hold one")
    options = parser.parse_args()
    jobs = load_jobs(options.words)
    if not jobs:
        parser.error("no job has such a name")

    os.umask(0o022)
    outcomes = {}
    with tempfile.TemporaryDirectory(prefix="holdpen-tools-", dir="/var/tmp") as scratch:
        machine = Machine(Path(scratch), options.binary, options.tools, options.settings_from)
        for job in jobs:
            start = time.monotonic()
            row = outcomes[job.name] = run_job(machine, job)
            kinds = ", ".join(each.kind.value + each.note for each in row)
            print(f"{job.name}: {kinds} ({time.monotonic() - start:.0f} s)", file=sys.stderr)
            print_reports(row)
    return 0 if summarize(outcomes, every_job=not options.words) else 1


if __name__ == "__main__":
    sys.exit(main())
