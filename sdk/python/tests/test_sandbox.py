import asyncio
import os
import subprocess
import sys
import unittest
from pathlib import Path

from holdpen import AsyncHoldpen, Holdpen, HoldpenError

from .support import eventually, scene

WAITS = ["-c", "echo first; until [ -e go ]; do sleep 0.02; done; echo second >&2"]
STREAMED = [("first\n", "stdout"), ("second\n", "stderr")]


class Sandboxes(unittest.IsolatedAsyncioTestCase):
    def setUp(self):
        self.outside, self.env = scene()
        self.cat = ("cat", [str(self.outside / "secret")])

    def test_sync_output_files_and_approvals(self):
        answers, seen = [lambda: False, lambda: 1 / 0, lambda: "once", lambda: True], []
        with Holdpen(env=self.env) as client:
            sandbox = client.create(on_approval=lambda _: answers.pop(0)(), memory_limit="1g")

            def hear(*output):
                seen.append(output)
                sandbox.write_file("go", b"\xff\0")

            sandbox.execute("sh", WAITS, on_output=hear)
            self.assertEqual((seen, sandbox.read_bytes("go")), (STREAMED, b"\xff\0"))
            self.assertEqual([sandbox.execute(*self.cat)["exitCode"] for _ in range(5)], [1, 1, 0, 0, 0])
            self.assertIn("go", [file["name"] for file in sandbox.read_dir()])
        self.assertFalse(Path(sandbox.workspace["rootPath"]).exists())
        self.assertRaises(HoldpenError, sandbox.read_dir)

    async def test_async_output_files_and_approvals(self):
        answers, seen = [False, True], asyncio.Queue()

        async def decide(request):
            self.assertEqual(request["target"], self.cat[1][0])
            return answers.pop(0)

        async with AsyncHoldpen(env=self.env) as client:
            sandbox = await client.create(on_approval=decide)
            running = asyncio.create_task(
                sandbox.execute("sh", WAITS, on_output=lambda *output: seen.put_nowait(output))
            )
            first = await seen.get()
            await sandbox.write_file("go", "走")
            await running
            self.assertEqual(([first, seen.get_nowait()], await sandbox.read_file("go")), (STREAMED, "走"))
            self.assertEqual(
                [(await sandbox.execute(*self.cat))["stdout"] for _ in range(2)], ["", "dummy secret"]
            )
        self.assertFalse(Path(sandbox.workspace["rootPath"]).exists())

    def test_a_program_that_ends_leaves_only_its_named_workspaces(self):
        for name, ending in (("ended", "pass"), ("killed", "os.kill(os.getpid(), 9)")):
            program = (
                "import holdpen, os; client = holdpen.Holdpen();"
                f"client.create({name!r}).write_file('a', 'work');"
                f"print(client.create().workspace['rootPath'], end='', flush=True); {ending}"
            )
            root = subprocess.run(
                [sys.executable, "-c", program], env=os.environ | self.env, stdout=subprocess.PIPE, text=True
            ).stdout
            self.assertTrue(root.endswith("workspace"))
            eventually(lambda root=root: not Path(root).exists())
            with Holdpen(env=self.env) as client:
                self.assertEqual(client.open(name).read_file("a"), "work")

    def test_a_missing_program_is_a_clear_error(self):
        self.assertRaisesRegex(HoldpenError, "install holdpen", Holdpen, binary="/absent")
