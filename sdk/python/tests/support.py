import os
import re
import subprocess
import tempfile
import time
from pathlib import Path


def scene():
    """A folder outside every grant that holds `secret`, and the settings for a fresh state folder."""
    outside = Path(tempfile.mkdtemp(dir=os.environ["OUT"]))
    (outside / "secret").write_text("dummy secret")
    return outside, {"HOLDPEN_HOME": f"{outside}-state", "HOLDPEN_TOKEN": "dummy-token"}


def connect(case, kind, transport, outside, env):
    if transport == "stdio":
        return kind(env=env)
    where = ["--socket", f"{outside}.sock"] if transport == "socket" else ["--listen", "127.0.0.1:0"]
    server = subprocess.Popen(
        ["holdpen", "serve", *where], env=os.environ | env, stderr=subprocess.PIPE, text=True
    )
    case.enterContext(server)
    case.addCleanup(server.terminate)
    address = re.search(r"(http:|/)\S+", server.stderr.readline())[0]
    return kind(re.sub("^http", transport, address), token=env["HOLDPEN_TOKEN"])


def eventually(look):
    for _ in range(6000):
        if look():
            return
        time.sleep(0.02)
    raise AssertionError("it never happened")
