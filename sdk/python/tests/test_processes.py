import asyncio
import threading
import time

from holdpen import AsyncHoldpen, Holdpen

from .support import ISOLATION, Case, connect, eventually


def statuses(commands):
    return [command["exitCode"] for command in commands]


class Processes(Case):
    def test_output_is_read_from_any_offset_by_any_client(self):
        sandbox = self.start(session_id="kept")
        process = sandbox.spawn(
            r"printf 'one \344'; read go; printf '\270\255\377'; echo bad >&2", shell=True, stdin=True
        )
        first = next(process.output())
        self.assertEqual((first.text, first.data, first.end), ("one ", b"one \xe4", 5))
        self.assertRaises(TimeoutError, process.wait, 0.05)
        self.client.close()
        with Holdpen(env=self.env) as client:
            again = client.open("kept").process(process.id)
            again.write("\n")
            rest = list(again.output(stdout_offset=4))
            texts = ["".join(one.text for one in rest if one.stream == name) for name in ("stdout", "stderr")]
            self.assertEqual((texts, again.wait()["exitCode"]), (["中\ufffd", "bad\n"], 0))
            self.assertIn("ended", self.fails("EXECUTION_FAILED", again.write, "late"))
            client.open("kept").destroy()

    def test_output_that_is_no_longer_kept_is_counted(self):
        process = self.start().spawn("head -c 40M /dev/zero", shell=True)
        process.wait()
        pieces = list(process.output())
        self.assertGreater(pieces[0].skipped, 0)
        self.assertEqual(sum(one.skipped + len(one.data) for one in pieces), 40 << 20)

    def test_a_reader_that_keeps_reading_loses_nothing(self):
        process = self.start().spawn("read go; head -c 40M /dev/zero", shell=True, stdin=True)
        self.assertEqual(list(process.output(follow=False)), [])
        process.write("\n")
        self.assertEqual(sum(len(one.data) for one in process.output()), 40 << 20)

    def test_much_input_arrives_whole(self):
        sandbox = self.start()
        process = sandbox.spawn("wc", ["-c"], stdin=True)
        process.write(bytes(5_000_000))
        process.close_input()
        self.assertEqual(process.wait()["stdout"], "5000000\n")
        self.assertIn("stdin", self.fails("EXECUTION_FAILED", sandbox.spawn("sleep", ["100"]).write, "x"))
        self.assertIn("SIGTERM", self.fails("CONFIG_INVALID", process.kill, "SIGNONE"))

    def test_a_terminal_has_job_control_and_ctrl_c(self):
        shell = self.start().spawn("bash", ["--norc"], terminal=(24, 80))
        outputs, screen = shell.output(), ""
        for keys, wanted in (
            ("sh -c 'echo $((6 * 7)); exec sleep 100'\r", "42"),
            ("\x03", "^C"),
            ("echo =$?=\r", "=130="),
        ):
            shell.write(keys)
            while wanted not in screen:
                screen += next(outputs).text
        shell.write("exit 3\r")
        self.assertEqual(shell.wait()["exitCode"], 3)
        self.assertNotIn("job control", screen)

    def test_a_failing_callback_ends_the_command_over_each_transport(self):
        for transport in ("stdio", "http"):
            with connect(self, Holdpen, transport, self.outside, self.env) as client:
                sandbox = client.create(transport, isolation=ISOLATION)
                self.assertRaises(
                    ZeroDivisionError, sandbox.run, "echo up; sleep 100", on_output=lambda *_: 1 / 0
                )
                self.assertEqual(statuses(sandbox.processes()), [137])
                sandbox.destroy()

    async def test_cancelling_a_task_ends_the_command(self):
        async with AsyncHoldpen(env=self.env) as client:
            sandbox, is_up = await client.create(isolation=ISOLATION), asyncio.Event()
            task = asyncio.create_task(sandbox.run("echo up; sleep 100", on_output=lambda *_: is_up.set()))
            await is_up.wait()
            task.cancel()
            await asyncio.wait([task])
            self.assertEqual(statuses(await sandbox.processes()), [137])
            process = await sandbox.spawn("cat", stdin=True)
            await process.write("echoed")
            await process.close_input()
            self.assertEqual([one.text async for one in process.output()], ["echoed"])

    def test_results_say_what_happened(self):
        sandbox = self.start(env={"A": "b"})
        self.assertEqual(
            sandbox.run("echo $A $PWD; wc -c", input=b"\xff\0", cwd="/usr/bin")["stdout"], "b /usr/bin\n2\n"
        )
        self.assertTrue(sandbox.run("sleep 100", timeout=0.0001)["timedOut"])
        self.assertIn("absent", sandbox.execute("absent")["stderr"])
        self.assertTrue(sandbox.run("sleep 100", timeout=0.05)["timedOut"])
        made = [sandbox.run("true", cwd="new/folder").get("createdCwd") for _ in range(2)]
        self.assertEqual(made, [sandbox.workspace["rootPath"] + "/new/folder", None])
        self.assertEqual(self.client.create(sandbox_type="none").run("echo bare")["stdout"], "bare\n")

    def test_a_timeout_stands_still_while_a_person_is_asked(self):
        sandbox, results = self.start(ask=True), []
        running = threading.Thread(
            target=lambda: results.append(sandbox.execute("cat", [self.secret], timeout=4000))
        )
        running.start()
        eventually(lambda: self.client.invoke("sandbox:getPendingPermissions"))
        time.sleep(4.5)

        async def approve(_):
            return True

        # It is attached late, and is async.
        sandbox.on_approval(approve)
        running.join()
        self.assertEqual((results[0]["stdout"], results[0]["timedOut"]), ("dummy secret", False))
