import os
import re
import subprocess
import tempfile
import time
import unittest
from pathlib import Path

from holdpen import Holdpen, HoldpenError

ISOLATION = os.environ.get("ISOLATION", "auto")


def scene():
    """A folder outside every grant that holds `secret`, and the settings for a fresh state folder."""
    outside = Path(tempfile.mkdtemp(dir=os.environ["OUT"]))
    (outside / "secret").write_text("dummy secret")
    return outside, {"HOLDPEN_HOME": f"{outside}-state", "HOLDPEN_TOKEN": "dummy-token"}


def serve(case, env, *flags):
    """Returns the address."""
    server = subprocess.Popen(
        ["holdpen", "serve", *flags], env=os.environ | env, stderr=subprocess.PIPE, text=True
    )
    case.enterContext(server)
    case.addCleanup(server.terminate)
    return re.search(r"(https?:|/)\S+", server.stderr.readline())[0]


def connect(case, kind, transport, outside, env):
    if transport == "stdio":
        return kind(env=env)
    where = ["--socket", f"{outside}.sock"] if transport == "socket" else ["--listen", "127.0.0.1:0"]
    return kind(re.sub("^http", transport, serve(case, env, *where)), token=env["HOLDPEN_TOKEN"])


class Case(unittest.IsolatedAsyncioTestCase):
    def setUp(self):
        self.outside, self.env = scene()
        self.secret = str(self.outside / "secret")

    def start(self, **options):
        self.client = self.enterContext(Holdpen(env=self.env))
        return self.client.create(isolation=ISOLATION, **options)

    def holdpen(self, *words):
        return subprocess.run(
            ["holdpen", *words], env=os.environ | self.env, stdout=subprocess.PIPE, text=True, check=True
        ).stdout.strip()

    def fails(self, code, method, *args, **options):
        """Returns the message."""
        with self.assertRaises(HoldpenError) as caught:
            method(*args, **options)
        self.assertEqual(caught.exception.code, code, f"{args}: {caught.exception}")
        return str(caught.exception)


def eventually(look):
    for _ in range(6000):
        if look():
            return
        time.sleep(0.02)
    raise AssertionError("it never happened")
