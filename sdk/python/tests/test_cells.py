"""It installs ipykernel from the real registry."""

import asyncio
import threading

from holdpen import AsyncHoldpen

from .support import Case


class Cells(Case):
    def test_cells_keep_their_variables_through_errors_and_interrupts(self):
        sandbox, heard = self.start(), []
        sandbox.snapshot("empty")
        first = sandbox.run_code("x = 6; print('out'); x * 7", on_output=lambda *output: heard.append(output))
        self.assertEqual(
            (first["results"], first["isNewKernel"], heard),
            ([{"text/plain": "42"}], True, [("out\n", "stdout")]),
        )
        # That takes the kernel's packages away.
        sandbox.undo(to="empty")
        shown = sandbox.run_code(
            "from IPython.display import HTML, display; display(HTML('<b>文</b>')); 1 / 0"
        )
        self.assertEqual(
            (shown["results"][0]["text/html"], shown["error"]["name"]), ("<b>文</b>", "ZeroDivisionError")
        )
        self.assertNotIn("\x1b", shown["error"]["traceback"])
        late = sandbox.run_code("while True: pass", timeout=0.3)
        self.assertEqual((late["timedOut"], late["error"]["name"]), (True, "KeyboardInterrupt"))

        def interrupt(*_):
            threading.Thread(target=sandbox.interrupt).start()

        stopped = sandbox.run_code("import time; print(flush=True); time.sleep(100)", on_output=interrupt)
        self.assertEqual(stopped["error"]["name"], "KeyboardInterrupt")
        long = sandbox.run_code("print('x' * 9_000_000); 42")
        self.assertEqual(
            (long["truncated"], len(long["stdout"]) > 3_000_000, long["results"]),
            (True, True, [{"text/plain": "42"}]),
        )
        updated = sandbox.run_code(
            "from IPython.display import clear_output; display(1); clear_output()\n"
            "display(2, display_id=True).update(3)"
        )
        self.assertEqual(updated["results"], [{"text/plain": "3"}])
        self.assertIn("Docstring", sandbox.run_code("len?")["results"][0]["text/plain"])
        self.assertEqual(
            sandbox.run_code("import asyncio; await asyncio.sleep(100)", timeout=0.5)["error"]["name"],
            "CancelledError",
        )
        self.assertIn(
            sandbox.run_code(f"open({self.secret!r})")["error"]["name"],
            ("PermissionError", "FileNotFoundError"),
        )
        self.assertEqual(sandbox.run_code("x")["results"], [{"text/plain": "6"}])

        for ending in (
            "import os; os._exit(1)",
            "import signal; signal.signal(2, signal.SIG_IGN)\nwhile True: pass",
        ):
            self.assertEqual(sandbox.run_code(ending, timeout=3)["error"]["name"], "KernelDied")
        sandbox.run_code("x = 1")
        sandbox.restart_kernel()
        after = sandbox.run_code("x")
        self.assertEqual((after["isNewKernel"], after["error"]["name"]), (True, "NameError"))

    async def test_cells_that_are_sent_together_keep_their_order(self):
        async with AsyncHoldpen(env=self.env) as client:
            sandbox = await client.create()
            cells = await asyncio.gather(*[sandbox.run_code(str(number)) for number in range(8)])
        self.assertEqual([cell["executionCount"] for cell in cells], list(range(1, 9)))

    def test_without_a_registry_the_error_says_what_to_do(self):
        sandbox = self.start()
        sandbox.upload("python-env/bin/pip", b"#!/bin/sh\nexit 1", mode=0o755)
        self.assertIn("allow the profile pypi", self.fails("EXECUTION_FAILED", sandbox.run_code, "1"))
