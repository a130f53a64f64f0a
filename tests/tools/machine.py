"""Runs a job once, as an ordinary user with a fresh home folder.

Each run has mount and PID namespaces of its own. They give the user a line in /etc/passwd and an empty
/tmp, and end every process that the job leaves. A job that needs no registry also has a network namespace
with only a loopback, so it can use fixed ports and reaches nothing but its own servers.
"""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from job import Job
from result import Result, read_project

USER = 4242
TIME_LIMIT = 180

REGISTRY_FILES = [
    ".npmrc",
    ".config/pip/pip.conf",
    ".pip/pip.conf",
    ".config/uv/uv.toml",
    ".cargo/config.toml",
]
REGISTRY_VARIABLES = re.compile(
    r"(https?|no)_proxy|npm_config_registry|(pip|uv)_.*index.*|cargo_registries_.*_index"
    r"|ssl_cert_(file|dir)|node_extra_ca_certs|pip_cert|.*_ca_bundle|.*_cainfo",
    re.IGNORECASE,
)
# npm's other settings would make the results depend on who runs the jobs.
NOT_NPM_REGISTRY = re.compile(r"^(?!(@.*:)?registry|(https-|no)?proxy|cafile).*\n?", re.MULTILINE)
LOGIN = re.compile(r"^.*(_auth|_password|token).*\n?", re.IGNORECASE | re.MULTILINE)

DATES = "export GIT_AUTHOR_DATE=2024-01-01T00:00:00Z GIT_COMMITTER_DATE=2024-01-01T00:00:00Z\n"

ENTER = """
mount --bind "$RUN/tmp" /tmp
for file in "$RUN"/etc/*; do mount --bind "$file" "/etc/${file##*/}"; done
"""
# The job's own name server listens on port 53.
LOOPBACK = """
ip link set lo up
echo 0 >/proc/sys/net/ipv4/ip_unprivileged_port_start
"""


class SetupFailed(Exception):
    pass


class Machine:
    def __init__(self, scratch: Path, binary: Path, tools: Path, settings_from: Path) -> None:
        self.scratch = scratch
        self.tools = tools
        self.settings_from = settings_from
        self.home = scratch / "home"
        self.project = self.home / "code/project"
        self.run_folder = scratch / "run"
        scratch.chmod(0o755)
        # Copies, since the user may be unable to read the repository, and a build may replace the binary.
        shutil.copyfile(binary, scratch / "holdpen")
        (scratch / "holdpen").chmod(0o755)
        shutil.copyfile(Path(__file__).with_name("attempt.sh"), scratch / "attempt.sh")
        # Ed25519 signatures are deterministic, so one key for all runs makes signed commits equal.
        for name in ("user-key", "host-key"):
            keygen = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", name, "-f", str(scratch / name)]
            subprocess.run(keygen, check=True)
            os.chown(scratch / name, USER, USER)

    def run_bare(self, job: Job) -> Result:
        return self.attempt(job, [])

    def run_inside(self, job: Job, isolation: str, hint: list[str]) -> Result:
        flags = ["--isolation", isolation, *shlex.split(job.flags), *hint]
        return self.attempt(job, [str(self.scratch / "holdpen"), "run", *flags, "--"])

    def attempt(self, job: Job, wrapper: list[str]) -> Result:
        self.prepare(job)
        unshare = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        enter = ENTER
        if not job.uses_registry:
            unshare.append("--net")
            enter += LOOPBACK
        # This shell stays as process 1, and reaps the orphans.
        enter += f'setpriv --reuid {USER} --regid {USER} --clear-groups sh "$@" || exit'
        command = [*unshare, "sh", "-ec", enter, "sh", str(self.scratch / "attempt.sh"), *wrapper]
        with (self.run_folder / "log").open("w") as log:
            try:
                subprocess.run(
                    command,
                    cwd=self.project,
                    env=self.environment(),
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    timeout=TIME_LIMIT,
                    start_new_session=True,
                )
                status = self.output("status").strip()
            except subprocess.TimeoutExpired:
                status = f"none within {TIME_LIMIT} s"
        if not (self.run_folder / "stdout").exists():
            raise SetupFailed(self.output("log"))
        return Result(
            status=status,
            stdout=self.output("stdout"),
            stderr=self.output("stderr"),
            check=self.output("check"),
            files=read_project(self.project, job),
            denied=self.output("denied"),
        )

    def output(self, name: str) -> str:
        file = self.run_folder / name
        return file.read_text(errors="replace") if file.exists() else ""

    def prepare(self, job: Job) -> None:
        for folder in (self.home, self.run_folder):
            if folder.exists():
                shutil.rmtree(folder)
        self.project.mkdir(parents=True)
        for name in REGISTRY_FILES:
            if (self.settings_from / name).is_file():
                text = LOGIN.sub("", (self.settings_from / name).read_text())
                write(self.home / name, NOT_NPM_REGISTRY.sub("", text) if name == ".npmrc" else text)
        for path in [self.home, *self.home.rglob("*")]:
            os.chown(path, USER, USER)

        write(self.run_folder / "setup.sh", DATES + job.setup)
        write(self.run_folder / "work.sh", DATES + job.work)
        write(self.run_folder / "check.sh", job.check)
        os.chown(self.run_folder, USER, USER)
        (self.run_folder / "tmp").mkdir()
        (self.run_folder / "tmp").chmod(0o1777)
        additions = {
            "passwd": f"tester:x:{USER}:{USER}::{self.home}:/bin/bash\n",
            "group": f"tester:x:{USER}:\n",
            "hosts": "127.0.0.1 git.example.test\n",
        }
        for name, line in additions.items():
            write(self.run_folder / "etc" / name, line + Path("/etc", name).read_text())
        if not job.uses_registry:
            write(self.run_folder / "etc/resolv.conf", "nameserver 127.0.0.53\n")

    def environment(self) -> dict[str, str]:
        folders = [self.tools / name / "bin" for name in ("npm", "mise", "rust")]
        folders += [Path(name) for name in ("/usr/local/bin", "/usr/bin", "/bin", "/usr/sbin", "/sbin")]
        # After the system's folders, so that python3 is the system's.
        folders += [self.tools / "pypi/bin", *sorted(Path("/usr/lib/postgresql").glob("*/bin"))[-1:]]
        return {
            **{name: value for name, value in os.environ.items() if REGISTRY_VARIABLES.fullmatch(name)},
            "PATH": ":".join(map(str, folders)),
            "HOME": str(self.home),
            "USER": "tester",
            "LOGNAME": "tester",
            "SHELL": "/bin/bash",
            "TERM": "xterm-256color",
            "LANG": "C.UTF-8",
            "TZ": "UTC",
            "RUN": str(self.run_folder),
            "TOOLS": str(self.tools),
        }


def write(file: Path, text: str) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
