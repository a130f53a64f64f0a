"""Each adapter with its real framework, from the installed wheel. pytest runs it."""

import io
import os
import uuid
from pathlib import Path

import inspect_ai
import pytest
from agents import RunConfig, Runner
from agents.sandbox import LocalSnapshotSpec, Manifest, SandboxAgent, SandboxRunConfig
from agents.sandbox.capabilities import Shell
from agents.sandbox.entries import File
from agents.testing import ScriptedModel, assistant_message, function_call
from deepagents import create_deep_agent
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash, bash_session, text_editor
from inspect_ai.util import SandboxUserUnsupportedError
from inspect_ai.util._sandbox import self_check
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_tests.integration_tests import SandboxIntegrationTests

from holdpen import AsyncHoldpen, Holdpen
from holdpen.adapters.deepagents import HoldpenBackend, HoldpenSandbox
from holdpen.adapters.inspect_ai import HoldpenEnvironment
from holdpen.adapters.openai_agents import HoldpenSandboxClient

ISOLATION = os.environ["ISOLATION"]
SECRET = f"{os.environ['OUT']}/secret"
#: They expect relative paths from `glob`, and a `write` that will not overwrite. deepagents 0.7 does neither.
FAIL_WITH_NO_SANDBOX = {
    "test_glob",
    "test_glob_basic_pattern",
    "test_glob_with_directories",
    "test_glob_hidden_files_explicitly",
    "test_glob_with_character_class",
    "test_glob_with_question_mark",
    "test_write_existing_file_fails",
}


class TestLangChainsSuite(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    def sandbox(self):
        with Holdpen() as client:
            yield HoldpenSandbox(client.create(isolation=ISOLATION))

    @pytest.fixture(autouse=True)
    def known_failures(self, request):
        if request.node.name in FAIL_WITH_NO_SANDBOX:
            request.applymarker(pytest.mark.xfail(strict=True, raises=AssertionError))


def test_what_the_suite_is_out_of_date_about():
    with Holdpen() as client:
        backend = HoldpenBackend(client.create(isolation=ISOLATION))
        path = f"/tmp/{uuid.uuid4()}/a.txt"
        assert [backend.write(path, text).error for text in ("first", "second")] == [None, None]
        assert [one["path"] for one in backend.glob("*.txt", os.path.dirname(path)).matches] == [path]


def test_a_deep_agent():
    class Scripted(GenericFakeChatModel):
        def bind_tools(self, *_, **__):
            return self

    with Holdpen() as client:
        sandbox = client.create(isolation=ISOLATION)
        calls = [
            ("write_file", {"file_path": f"{sandbox.workspace['rootPath']}/a.py", "content": "print(6 * 7)"}),
            ("execute", {"command": "seq 60000"}),
            ("glob", {"pattern": "**/a.py"}),
            ("execute", {"command": f"python3 a.py; cat {SECRET}"}),
        ]
        script = [
            AIMessage("", tool_calls=[{"name": name, "args": args, "id": str(uuid.uuid4())}])
            for name, args in calls
        ]
        agent = create_deep_agent(
            model=Scripted(messages=iter([*script, AIMessage("done")])), backend=HoldpenBackend(sandbox)
        )
        _, long, found, said = (
            one.content for one in agent.invoke({"messages": "go"})["messages"] if one.type == "tool"
        )
    assert len(long) < 20_000 and "/a.py" in found
    assert "42" in said and "Permission denied" in said and "dummy" not in said


@pytest.fixture(autouse=True)
def server_with_the_isolation(tmp_path_factory, monkeypatch):
    """Inspect's sandbox has no option for it."""
    (script := tmp_path_factory.mktemp("bin") / "serve").write_text(
        f'#!/bin/sh\nexec holdpen "$@" --isolation {ISOLATION}'
    )
    script.chmod(0o755)
    monkeypatch.setenv("HOLDPEN_BIN", str(script))


@pytest.mark.parametrize("name", self_check.__all__)
async def test_inspects_self_check(name):
    async with AsyncHoldpen() as client:
        check = getattr(self_check, name)(
            HoldpenEnvironment(client, await client.create(isolation=ISOLATION))
        )
        if name.endswith("_as_user"):
            with pytest.raises(SandboxUserUnsupportedError):
                await check
        else:
            await check


def test_an_inspect_task_finds_it_by_name(tmp_path):
    (policy := tmp_path / "policy.toml").write_text("permissions.env = ['GIVEN=by the policy']")
    call = ModelOutput.for_tool_call(
        "mockllm/model", "bash", {"command": f"cat given.txt; echo $GIVEN; cat {SECRET}"}
    )
    script = [call, ModelOutput.from_content("mockllm/model", "done")]
    # Without a usage, Inspect would fetch a tokenizer to count with.
    model = get_model(
        "mockllm/model", custom_outputs=[one.model_copy(update={"usage": ModelUsage()}) for one in script]
    )
    task = inspect_ai.Task(
        [Sample("go", files={"given.txt": "a sample's file "})],
        solver=[use_tools(bash()), generate()],
        sandbox=("holdpen", str(policy)),
    )
    [log] = inspect_ai.eval(task, model, log_dir=str(tmp_path), display="none")
    assert log.status == "success", log.error
    said = log.samples[0].messages[-2].text
    assert "a sample's file by the policy" in said and "Permission denied" in said and "dummy" not in said


def test_inspects_own_tools_are_put_inside(tmp_path):
    calls = [
        ("text_editor", {"command": "create", "path": "/tmp/edited", "file_text": "edited"}),
        ("bash_session", {"action": "type_submit", "input": "cat /tmp/edited"}),
    ]
    script = [
        *(ModelOutput.for_tool_call("mockllm/model", *call) for call in calls),
        ModelOutput.from_content("mockllm/model", "done"),
    ]
    model = get_model(
        "mockllm/model", custom_outputs=[one.model_copy(update={"usage": ModelUsage()}) for one in script]
    )
    task = inspect_ai.Task(
        [Sample("go")],
        solver=[use_tools(text_editor(), bash_session(wait_for_output=2)), generate()],
        sandbox="holdpen",
    )
    [log] = inspect_ai.eval(task, model, log_dir=str(tmp_path), display="none")
    assert log.status == "success", log.error.message
    assert "edited" in log.samples[0].messages[-2].text.split("cat /tmp/edited")[-1]


async def test_an_openai_agent():
    def step(name, **arguments):
        return [function_call(name, arguments, call_id=str(arguments))]

    def type_in(call):
        running = call.input[-1]["output"].split("session ID ")[1].split()[0]
        return step("write_stdin", session_id=int(running), chars="typed\n", yield_time_ms=30_000)

    model = ScriptedModel(
        [
            step("exec_command", cmd=f"cat given.txt {SECRET}"),
            step("exec_command", cmd="read word; echo got $word", tty=True, yield_time_ms=250),
            {"responder": type_in},
            [assistant_message("done")],
        ]
    )
    manifest = Manifest(entries={"given.txt": File(content=b"from the manifest")})
    agent = SandboxAgent(name="coder", model=model, default_manifest=manifest, capabilities=[Shell()])
    async with AsyncHoldpen() as client:
        sandbox = SandboxRunConfig(client=HoldpenSandboxClient(client, isolation=ISOLATION))
        result = await Runner.run(agent, "go", run_config=RunConfig(sandbox=sandbox, tracing_disabled=True))
        assert await client.list() == []
    first, _, last = (item.output for item in result.new_items if item.type == "tool_call_output_item")
    assert "from the manifest" in first and "Permission denied" in first and "dummy" not in first
    assert "got typed" in last


async def test_an_openai_session_comes_back_from_its_snapshot(tmp_path):
    manifest = Manifest(entries={"brief.txt": File(content=b"not saved", ephemeral=True)})
    async with AsyncHoldpen() as client:
        sessions = HoldpenSandboxClient(client, isolation=ISOLATION)
        async with await sessions.create(
            manifest=manifest, snapshot=LocalSnapshotSpec(base_path=tmp_path)
        ) as session:
            await session.write(Path("deep/kept"), io.BytesIO(b"work"))
        saved = sessions.serialize_session_state(session.state)
        await sessions.delete(session)
        assert b"not saved" not in b"".join(one.read_bytes() for one in tmp_path.iterdir())
        async with await sessions.resume(sessions.deserialize_session_state(saved)) as again:
            assert (await again.read(Path("deep/kept"))).read() == b"work"
            assert {Path(one.path).name for one in await again.ls(".")} == {"deep", "brief.txt"}
