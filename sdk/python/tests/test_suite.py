"""The shared suite, through both clients."""

import asyncio
import functools
import json
import re
import unittest
from pathlib import Path

from holdpen import AsyncHoldpen, Holdpen, HoldpenError

from .support import connect, scene

STEPS = json.loads((Path(__file__).parents[2] / "suite.json").read_text())["steps"]


def matches(value, wanted):
    if isinstance(wanted, dict):
        if isinstance(value, list):
            value = {str(index): item for index, item in enumerate(value)}
        return all(key in value and matches(value[key], part) for key, part in wanted.items())
    if isinstance(wanted, list):
        return len(value) == len(wanted) and all(map(matches, value, wanted))
    if isinstance(wanted, str) and wanted.startswith("~"):
        return re.search(wanted[1:], value)
    return value == wanted


def fill(step, kept):
    def look_up(found):
        return functools.reduce(
            lambda value, key: value[int(key) if key.isdigit() else key], found[1].split("."), kept
        )

    return json.loads(re.sub(r"\$\{(.*?)\}", look_up, json.dumps(step)))


class Suite(unittest.IsolatedAsyncioTestCase):
    async def test_each_client_over_each_transport(self):
        for kind in (Holdpen, AsyncHoldpen):
            for transport in ("stdio", "socket", "http", "ws"):
                with self.subTest(kind=kind, transport=transport):
                    await asyncio.wait_for(self.follow(kind, transport), 200)

    async def follow(self, kind, transport):
        outside, env = scene()
        client = connect(self, kind, transport, outside, env)
        kept, heard = {"outside": str(outside)}, []

        def use(method, *args):
            return asyncio.to_thread(method, *args) if kind is Holdpen else method(*args)

        def invoke(step):
            return use(client.invoke, f"sandbox:{step.get('call') or step['until']}", step.get("with"))

        for event in {step["heard"] for step in STEPS if "heard" in step and transport != "http"}:
            await use(client.on, event, lambda params, event=event: heard.append([event, params]))
        try:
            for written in STEPS:
                step = fill(written, kept)
                if "heard" in step:
                    while transport != "http" and not any(
                        matches(one, [step["heard"], step["is"]]) for one in heard
                    ):
                        await asyncio.sleep(0.02)
                elif "fails" in step:
                    with self.assertRaises(HoldpenError, msg=step) as caught:
                        await invoke(step)
                    self.assertEqual(caught.exception.code, step["fails"], step)
                elif "later" in step:
                    kept[step["later"]] = asyncio.create_task(invoke(step))
                else:
                    result = await (kept[step["await"]] if "await" in step else invoke(step))
                    while "until" in step and not matches(result, step["is"]):
                        result = await invoke(step)
                    self.assertTrue("is" not in step or matches(result, step["is"]), (step, result))
                    kept[step.get("keep")] = result
        finally:
            await use(client.close)
