"""E2B's own Python SDK, of whichever version is installed, against `holdpen serve --e2b`."""

import asyncio
import contextlib
import http.client
import inspect
import io
import os
import random
import re
import subprocess
import unittest
import urllib.error
import urllib.request
from pathlib import Path

import e2b
from e2b import FileType, PtySize, SandboxQuery

ISOLATION = os.environ["ISOLATION"]
LOCAL = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def setUpModule():
    flags = ["--isolation", ISOLATION, "--allowed-hosts", "api.test"]
    server = subprocess.Popen(["holdpen", "serve", "--e2b", *flags], stderr=subprocess.PIPE, text=True)
    unittest.enterModuleContext(server)
    unittest.addModuleCleanup(server.terminate)
    os.environ.update(re.findall(r"(E2B_\w+)=(\S+)", server.stderr.readline()))


async def got(value):
    """So that one test serves both of the SDK's clients."""
    return await value if inspect.isawaitable(value) else value


async def eventually(look):
    for _ in range(1200):
        if found := await got(look()):
            return found
        await asyncio.sleep(0.05)
    raise AssertionError("it never happened")


def visit(host):
    """Python's resolver may not know `*.localhost`, which browsers and curl do."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", int(host.rsplit(":")[1]))) as connection:
        connection.request("GET", "/page", headers={"Host": host})
        reply = connection.getresponse()
        return reply.status, reply.read().decode()


class Sync(unittest.IsolatedAsyncioTestCase):
    kind = e2b.Sandbox

    async def asyncSetUp(self):
        self.sandbox = await self.create(envs={"SHARED": "everywhere"}, metadata={"a b": "c&=文"})
        self.files, self.commands, self.pty = self.sandbox.files, self.sandbox.commands, self.sandbox.pty

    async def create(self, *args, **options):
        sandbox = await got(self.kind.create(*args, **options))
        self.addAsyncCleanup(self.end, sandbox)
        return sandbox

    async def end(self, sandbox):
        await got(sandbox.kill())

    async def prints(self, line, sandbox=None, **options):
        return (await got((sandbox or self.sandbox).commands.run(line, **options))).stdout

    async def refuses(self, words, call):
        with self.assertRaisesRegex(Exception, words):
            await got(call())

    async def test_life(self):
        sandbox, other = self.sandbox, await self.create(timeout=100)
        info = await got(sandbox.get_info())
        self.assertEqual(
            (info.sandbox_id, info.template_id, info.metadata), (sandbox.sandbox_id, "base", {"a b": "c&=文"})
        )
        found = await got(self.kind.list(query=SandboxQuery(metadata=info.metadata)).next_items())
        self.assertEqual([one.sandbox_id for one in found], [sandbox.sandbox_id])
        pages = self.kind.list(limit=1)
        ids = [(await got(pages.next_items()))[0].sandbox_id for _ in range(2)]
        self.assertEqual((ids, pages.has_next), ([other.sandbox_id, sandbox.sandbox_id], False))

        again = await got(self.kind.connect(sandbox.sandbox_id, timeout=1000))
        await got(sandbox.connect(timeout=10))
        self.assertGreater(((await got(again.get_info())).end_at - info.end_at).total_seconds(), 600)
        self.assertEqual(await self.prints("echo $SHARED", again), "everywhere\n")
        await got(self.commands.run("sleep 100", background=True))
        self.assertGreater((await got(sandbox.get_metrics()))[0].mem_used, 0)

        await got(other.set_timeout(1))

        async def has_ended():
            return not await got(other.is_running())

        await eventually(has_ended)
        self.assertEqual(
            [await got(sandbox.is_running()), await got(sandbox.kill()), await got(sandbox.kill())],
            [True, True, False],
        )
        await self.refuses("was not found", lambda: self.commands.run("true"))
        await self.refuses("not found", lambda: self.kind.connect(sandbox.sandbox_id))
        await self.refuses("E2B_API_KEY", lambda: self.kind.create(api_key="e2b_" + "0" * 40))

    async def test_what_cannot_be_offered_says_so(self):
        sandbox = self.sandbox
        for call in (
            lambda: sandbox.pause(),
            lambda: sandbox.beta_pause(),
            lambda: sandbox.create_snapshot(),
            lambda: sandbox.list_snapshots().next_items(),
            lambda: self.kind.delete_snapshot("any"),
            lambda: sandbox.get_mcp_token(),
            lambda: self.commands.run("id", user="root"),
            lambda: self.files.write("a", "", user="root"),
            lambda: self.files.write("a", "", metadata={"key": "value"}),
            lambda: self.kind.create(lifecycle={"on_timeout": "pause"}),
            lambda: self.kind.create(mcp={"duckduckgo": {}}),
            lambda: self.kind.create(network={"deny_out": ["192.0.2.1"]}),
            *(
                [lambda: sandbox.set_paused_retention(3600)]
                if hasattr(sandbox, "set_paused_retention")
                else []
            ),
        ):
            await self.refuses("holdpen does not offer", call)
        await self.refuses("no template absent", lambda: self.kind.create("absent"))
        # The SDK works this out by itself, and nothing listens there.
        self.assertEqual(visit(sandbox.get_mcp_url().split("/")[2])[0], 502)
        self.assertEqual(
            (len(await got(self.kind.list().next_items())), await got(self.files.exists("a"))), (1, False)
        )

    async def test_the_network_only_narrows(self):
        def allows(sandbox, host):
            asked = ["holdpen", "why", sandbox.sandbox_id, "network:access", host, "--json"]
            return '"allowed": true' in subprocess.run(asked, stdout=subprocess.PIPE, text=True).stdout

        closed = await self.create(allow_internet_access=False)
        narrow = await self.create(network={"deny_out": ["0.0.0.0/0"], "allow_out": ["pypi.org"]})
        seen = [
            [allows(one, host) for host in ("api.test", "pypi.org", "other.test")]
            for one in (self.sandbox, narrow, closed)
        ]
        self.assertEqual(seen, [[True, True, False], [False, True, False], [False] * 3])
        await self.refuses("--allowed-hosts", lambda: self.kind.create(network={"allow_out": ["other.test"]}))
        await self.refuses("closed", lambda: closed.update_network({}))
        await got(self.sandbox.update_network({"allow_internet_access": False}))
        self.assertFalse(allows(self.sandbox, "api.test"))

    async def test_templates_and_forks(self):
        await got(self.files.write("kept", "work"))
        for copy in await got(self.sandbox.fork(count=2)):
            self.assertEqual(await self.prints("cat ~/kept; echo $SHARED; rm kept", copy), "workeverywhere\n")
            await got(copy.kill())
        secret = f"{os.environ['OUT']}/secret"
        subprocess.run(
            ["holdpen", "allow", self.sandbox.sandbox_id, "--allow-read", secret, "--memory", "9g"],
            capture_output=True,
            check=True,
        )
        self.assertIn("dummy", await self.prints(f"cat {secret}"))
        # A template lends its files, and not its wider policy.
        made = await self.create(self.sandbox.sandbox_id)
        self.assertEqual(
            (await self.prints(f"cat {secret} kept; true", made), (await got(made.get_info())).memory_mb),
            ("work", 2048),
        )
        await got(self.commands.run("sleep 100", background=True))
        await self.refuses("running processes", lambda: self.sandbox.fork())

    async def test_commands(self):
        heard = []
        await got(self.files.make_dir("/home/user/deep"))
        result = await got(
            self.commands.run(
                "echo $A 文 ${PWD##*/}; echo bad >&2",
                envs={"A": "b"},
                cwd="/home/user/deep",
                on_stdout=heard.append,
                on_stderr=heard.append,
            )
        )
        self.assertEqual(
            (result.stdout, result.stderr, result.exit_code, sorted(heard)),
            ("b 文 deep\n", "bad\n", 0, ["b 文 deep\n", "bad\n"]),
        )
        with self.assertRaises(e2b.CommandExitException) as caught:
            await self.prints(f"cat {os.environ['OUT']}/secret; exit 3")
        self.assertEqual((caught.exception.exit_code, caught.exception.stdout), (3, ""))
        self.assertIn("--allow-read", caught.exception.stderr)
        await self.refuses("does not exist", lambda: self.commands.run("true", cwd="absent"))
        with self.assertRaises(e2b.TimeoutException):
            await self.prints("sleep 100", timeout=1)
        self.assertEqual(len(await self.prints("head -c 40M /dev/zero")), 40 << 20)
        self.assertEqual(await self.prints("sleep 100 & echo left"), "left\n")
        self.assertIn("python-env", await self.prints("command -v pip"))

    async def test_commands_work_in_home_user(self):
        await got(
            self.files.write(
                "main.js", "console.log(require('fs').realpathSync('/home/user/app/a').slice(-6))"
            )
        )
        line = "mkdir -p /home/user/app && cd /home/user/app && touch a && node /home/user/main.js"
        self.assertEqual(await self.prints(line), "/app/a\n")
        await got(self.sandbox.git.init("/home/user/app"))
        self.assertEqual((await got(self.sandbox.git.status("/home/user/app"))).untracked_count, 1)

    async def test_commands_in_the_background(self):
        cat = await got(self.commands.run("cat", background=True, stdin=True))
        self.assertEqual(
            [(one.pid, one.args[-1]) for one in await got(self.commands.list())], [(cat.pid, "cat")]
        )
        await got(cat.disconnect())
        again = await got(self.commands.connect(cat.pid))
        await got(self.commands.send_stdin(cat.pid, "one "))
        await got(again.send_stdin(b"two"))
        await self.stream(self.commands, cat.pid, [" th", "ree"])
        await got(again.close_stdin())
        self.assertEqual((await got(again.wait())).stdout, "one two three")
        await self.refuses("no such process", lambda: self.commands.connect(cat.pid))
        await self.refuses("no such process", lambda: self.commands.close_stdin(cat.pid))
        sleeper = await got(self.commands.run("sleep 100", background=True))
        self.assertEqual(
            [await got(sleeper.kill()), await got(self.commands.kill(sleeper.pid))], [True, False]
        )
        with self.assertRaises(e2b.CommandExitException):
            await got(sleeper.wait())

    async def stream(self, module, pid, pieces):
        """Older versions have no such method."""
        if not hasattr(module, "stream_input"):
            return [await got(module.send_stdin(pid, piece)) for piece in pieces]
        if self.kind is e2b.Sandbox:
            return module.stream_input(pid, pieces)
        handle = await got(module.stream_input(pid))
        for piece in pieces:
            await handle.send(piece)
        await handle.close()

    async def test_a_terminal(self):
        screen = []
        early, late = (
            ({}, {"on_pty": screen.append}) if self.kind is e2b.Sandbox else ({"on_data": screen.append}, {})
        )
        first = await got(self.pty.create(PtySize(rows=24, cols=80), envs={"A": "b"}, **early))
        await got(first.disconnect())
        shell = await got(self.pty.connect(first.pid, **early))
        await got(self.pty.resize(shell.pid, PtySize(rows=30, cols=100)))
        await got(self.pty.send_stdin(shell.pid, b"echo $A $(stty size)"))
        await self.stream(self.pty, shell.pid, [b"; ex", b"it\n"])
        await got(shell.wait(**late))
        self.assertIn(b"b 30 100\r\n", b"".join(screen))
        other = await got(self.pty.create(PtySize(rows=24, cols=80), **early))
        self.assertEqual([await got(self.pty.kill(other.pid)) for _ in range(2)], [True, False])

    async def test_files(self):
        files, data = self.files, random.Random(1).randbytes(3_000_000)
        written = await got(files.write("/home/user/a/文 x.txt", "text"))
        self.assertEqual(
            (written.name, written.path, written.type), ("文 x.txt", "/home/user/a/文 x.txt", FileType.FILE)
        )
        self.assertEqual(await self.prints("cat ~/a/* /home/user/a/* a/*; ln -s a link"), "text" * 3)
        await got(files.write_files([{"path": "b/one", "data": data}, {"path": "/tmp/two", "data": b""}]))
        await got(files.write("three", io.BytesIO(data), gzip=True))
        self.assertEqual(
            [bytes(await got(files.read(path, format="bytes"))) == data for path in ("b/one", "three")],
            [True, True],
        )
        stream = await got(files.read("three", format="stream"))
        self.assertEqual(
            len(b"".join(stream if self.kind is e2b.Sandbox else [piece async for piece in stream])),
            len(data),
        )
        self.assertEqual(await got(files.read("/tmp/two")), "")

        self.assertEqual([await got(files.make_dir("b/c")) for _ in range(2)], [True, False])
        self.assertEqual((await got(files.rename("b/one", "b/c/moved"))).size, len(data))
        listed = [(one.path, one.type) for one in await got(files.list("b", depth=2))]
        self.assertEqual(listed, [("/home/user/b/c", FileType.DIR), ("/home/user/b/c/moved", FileType.FILE)])
        info = await got(files.get_info("three"))
        self.assertEqual((info.permissions, info.mode, info.owner), ("-rw-r--r--", 0o644, "user"))
        self.assertEqual((await got(files.get_info("link"))).symlink_target, "a")
        for _ in range(2):
            await got(files.remove("b"))
        self.assertEqual(
            [await got(files.exists(path)) for path in ("a", "b", "three/x")], [True, False, False]
        )
        for call in (files.read, files.get_info, files.list):
            with self.assertRaises(e2b.NotFoundException):
                await got(call("absent"))
        await self.refuses("Permission denied", lambda: files.read(f"{os.environ['OUT']}/secret"))
        await self.refuses("Permission denied", lambda: files.write(f"{os.environ['OUT']}/new", data))

    async def test_a_watch(self):
        events = []
        await got(self.files.make_dir("w/deep"))
        callback = {} if self.kind is e2b.Sandbox else {"on_event": events.append}
        watch = await got(self.files.watch_dir("w", recursive=True, include_entry=True, **callback))
        await got(self.files.write("w/deep/a", "text"))

        def written():
            events.extend([] if callback else watch.get_new_events())
            return [one for one in events if one.type == e2b.FilesystemEventType.WRITE]

        self.assertEqual([(one.name, one.entry.size) for one in await eventually(written)], [("deep/a", 4)])
        await got(watch.stop())

    async def test_addresses(self):
        sent = urllib.request.Request(
            self.sandbox.upload_url("page"), b"served", {"Content-Type": "application/octet-stream"}
        )
        LOCAL.open(sent).close()
        address = self.sandbox.download_url("page", use_signature_expiration=100)
        with LOCAL.open(address) as reply:
            self.assertEqual(reply.read(), b"served")
        for wrong in (
            address.replace("page", "other"),
            self.sandbox.download_url("page", use_signature_expiration=-5),
        ):
            with self.assertRaisesRegex(urllib.error.HTTPError, "401"):
                LOCAL.open(wrong)
        port = 8500 + os.getpid() % 400
        await got(self.commands.run(f"python3 -m http.server {port}", background=True))
        await eventually(lambda: visit(self.sandbox.get_host(port)) == (200, "served"))

    async def test_owners_are_kept_apart(self):
        key = subprocess.run(
            ["holdpen", "token", "create", "ann"], stdout=subprocess.PIPE, text=True
        ).stdout.strip()
        theirs = await self.create(api_key=key)
        self.assertEqual(await self.prints("echo own", theirs), "own\n")
        await self.refuses("not found", lambda: self.kind.connect(self.sandbox.sandbox_id, api_key=key))
        self.assertFalse(await got(self.kind.kill(self.sandbox.sandbox_id, api_key=key)))
        headers = {"E2b-Sandbox-Id": self.sandbox.sandbox_id, "X-Access-Token": theirs._envd_access_token}
        with self.assertRaisesRegex(urllib.error.HTTPError, "401"):
            LOCAL.open(urllib.request.Request(os.environ["E2B_API_URL"] + "/files?path=x", headers=headers))

    async def test_no_public_method_is_left_out(self):
        handle = await got(self.commands.run("true", background=True))
        await got(handle.wait())
        for part in (self.sandbox, self.files, self.commands, self.pty, handle):
            names = [name for name in dir(part) if name[0] != "_" and callable(getattr(part, name))]
            self.assertEqual([name for name in names if f".{name}(" not in Path(__file__).read_text()], [])


class Async(Sync):
    kind = e2b.AsyncSandbox
