"""What one run of a job left behind, and how two such results differ."""

import difflib
import hashlib
import os
import re
import shlex
import stat
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from job import Job

# git's index holds inode numbers and times, and Python's bytecode the time of its source.
ALWAYS_VARIES = [".git/index", ".git/*/index", "*.pyc"]
LONGEST_DIFF = 30


@dataclass(frozen=True)
class File:
    """An entry of the project. The text of a small file is kept, so that a diff can show it."""

    summary: str
    text: str = ""


@dataclass(frozen=True)
class Result:
    status: str
    stdout: str
    stderr: str
    check: str
    files: dict[str, File]
    denied: str

    @property
    def succeeded(self) -> bool:
        return self.status == "0"

    @property
    def messages(self) -> str:
        """What holdpen itself said. A tool may have left its last line unfinished."""
        return "\n".join(re.findall(r"(?:^|(?<=[^\w/-]))holdpen: .*", self.stderr, re.MULTILINE))

    @property
    def denials(self) -> list[str]:
        """Each denial of the audit log once, without its time and process."""
        lines = (re.sub(r"^\S+Z +|; pid \d+", "", line) for line in self.denied.splitlines())
        return list(dict.fromkeys(lines))

    @property
    def first_hint(self) -> list[str]:
        hint = re.search(r"^holdpen: +to allow it: (--.*)", self.messages, re.MULTILINE)
        return shlex.split(hint[1]) if hint else []

    def differences_from(self, bare: "Result") -> list[str]:
        found = []
        if self.status != bare.status:
            found.append(f"exit status: {self.status}, and bare {bare.status}")
        found += diff("standard output", bare.stdout, self.stdout)
        found += diff("the host's check", bare.check, self.check)
        # Where those differ, a list of git objects would only bury the cause.
        if found:
            return found
        found += diff("files", listing(bare.files), listing(self.files))
        changed = [name for name, file in bare.files.items() if self.files.get(name, file) != file]
        for name in changed[:3]:
            found += diff(name, bare.files[name].text, self.files[name].text)
        return found


def listing(files: dict[str, File]) -> str:
    return "".join(f"{name} {file.summary}\n" for name, file in sorted(files.items()))


def diff(title: str, bare: str, inside: str) -> list[str]:
    if bare == inside:
        return []
    lines = difflib.unified_diff(bare.split("\n"), inside.split("\n"), n=0, lineterm="")
    changes = [line for line in list(lines)[2:] if not line.startswith("@@")]
    if len(changes) > LONGEST_DIFF:
        changes[LONGEST_DIFF:] = [f"and {len(changes) - LONGEST_DIFF} more lines"]
    return [f"{title} (- bare, + inside):", *(f"  {line[:200]}" for line in changes)]


def read_project(project: Path, job: Job) -> dict[str, File]:
    files = {}
    for folder, folders, others in os.walk(project):
        for path in (Path(folder, name) for name in folders + others):
            name = str(path.relative_to(project))
            if not matches(name, job.unnamed):
                files[name] = read_entry(path, varies=matches(name, ALWAYS_VARIES + job.varies))
    return files


def matches(name: str, globs: list[str]) -> bool:
    return any(fnmatchcase(name, glob) for glob in globs)


def read_entry(path: Path, *, varies: bool) -> File:
    mode = path.lstat().st_mode
    kind_and_mode = stat.filemode(mode)
    if stat.S_ISLNK(mode):
        return File(f"{kind_and_mode} -> {os.readlink(path)}")
    if varies or not stat.S_ISREG(mode):
        return File(kind_and_mode)
    content = path.read_bytes()
    text = content.decode(errors="replace") if len(content) < 20_000 and b"\0" not in content else ""
    return File(f"{kind_and_mode} {hashlib.sha256(content).hexdigest()[:16]}", text)
