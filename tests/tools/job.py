"""The jobs, which the files in jobs/ describe: each TOML table has the fields of Job."""

import shlex
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

# Any other flag has to come from a hint.
FLAGS_WITH_VALUE = {"--profile", "--publish", "--add-host", "--allowed-hosts"}
PLAIN_FLAGS = {"--ssh-agent"}


@dataclass(frozen=True)
class Job:
    """All three scripts are for `sh -eu`, and start in the project."""

    name: str
    # Runs bare or in the sandbox.
    work: str
    # Runs on the host first, with the functions of attempt.sh. holdpen sees what it exports.
    setup: str = ""
    # Runs on the host afterwards. Its output is compared.
    check: str = ""
    flags: str = ""
    # Globs of project files whose bytes differ between two bare runs too. `*` also matches `/`.
    varies: list[str] = field(default_factory=list)
    # The same for files whose names differ.
    unnamed: list[str] = field(default_factory=list)
    # Words of each line that holdpen must print although the job succeeds. Any other line is noise.
    says: list[str] = field(default_factory=list)
    # The job cannot work inside, and holdpen's message must hold these words.
    cannot: list[str] = field(default_factory=list)
    # It needs root, so the bare run must fail too.
    fails_bare: bool = False

    def __post_init__(self) -> None:
        words = iter(shlex.split(self.flags))
        for flag in words:
            if flag in FLAGS_WITH_VALUE:
                next(words)
            elif flag not in PLAIN_FLAGS:
                raise ValueError(f"{self.name}: a job may not use {flag}")
        if self.fails_bare and not self.cannot:
            raise ValueError(f"{self.name}: only a job that cannot work may fail bare")

    @property
    def uses_registry(self) -> bool:
        return "--profile" in shlex.split(self.flags)


def load_jobs(words: list[str]) -> list[Job]:
    """The jobs whose names hold one of the words, or all of them."""
    return [
        Job(name=name, **table)
        for file in sorted((Path(__file__).parent / "jobs").glob("*.toml"))
        for name, table in tomllib.loads(file.read_text()).items()
        if not words or any(word in name for word in words)
    ]
