// The adapter for Vercel's AI SDK, in a real loop with a scripted model.

import assert from "node:assert/strict";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { generateText, jsonSchema, stepCountIs, tool } from "ai";
import { MockLanguageModelV4 } from "ai/test";
import { Holdpen } from "holdpen";
import { sandboxSession } from "holdpen/ai";

async function start(t) {
  const client = await Holdpen.start();
  t.after(() => client.close());
  return sandboxSession(await client.create({ isolation: process.env.ISOLATION }));
}

test("a model's tool runs in the sandbox", async (t) => {
  const usage = { inputTokens: { total: 1 }, outputTokens: { total: 1 } };
  const input = JSON.stringify({ command: `echo $((6 * 7)); cat ${process.env.OUT}/secret` });
  const script = [
    {
      content: [{ type: "tool-call", toolCallId: "1", toolName: "shell", input }],
      finishReason: { unified: "tool-calls" },
    },
    { content: [{ type: "text", text: "done" }], finishReason: { unified: "stop" } },
  ];
  const shell = tool({
    inputSchema: jsonSchema({ type: "object", properties: { command: { type: "string" } } }),
    execute: ({ command }, { experimental_sandbox }) => experimental_sandbox.run({ command }),
  });
  const result = await generateText({
    model: new MockLanguageModelV4({ doGenerate: async () => ({ ...script.shift(), usage, warnings: [] }) }),
    prompt: "go",
    tools: { shell },
    stopWhen: stepCountIs(3),
    experimental_sandbox: await start(t),
  });
  const { stdout, stderr } = result.steps[0].toolResults[0].output;
  assert.deepEqual([result.text, stdout], ["done", "42\n"]);
  assert.match(stderr, /holdpen: Permission denied/);
});

test("files and processes are as the framework describes them", async (t) => {
  const [session, path] = [await start(t), "deep/a"];
  await session.writeTextFile({ path, content: "one\ntwo\nthree" });
  await session.writeFile({ path: "deep/b", content: await session.readFile({ path }) });
  await session.run({ command: "ln -s b link", workingDirectory: "deep" });
  assert.equal(await session.readTextFile({ path: "deep/b", startLine: 2, endLine: 9 }), "two\nthree");
  assert.deepEqual(await session.stat({ path: "deep/link" }), { type: "file", size: 13 });
  assert.deepEqual(
    (await session.listDirectory({ path: "deep" })).map(({ type }) => type),
    ["file", "file", "symlink"],
  );
  assert.deepEqual([await session.deleteFile({ path }), await session.deleteFile({ path })], [true, false]);
  await assert.rejects(session.deleteFile({ path: "deep" }), /folder/);
  for (const method of ["readFile", "readBinaryFile", "readTextFile", "stat", "listDirectory"])
    assert.equal(await session[method]({ path }), null);

  const filter = await session.spawn({ command: "tr a-z A-Z; echo $A >&2", env: { A: "b" }, stdin: true });
  await new Blob(["fed"]).stream().pipeTo(filter.stdin);
  assert.deepEqual(
    [await text(filter.stdout), await text(filter.stderr), await filter.wait()],
    ["FED", "b\n", { exitCode: 0 }],
  );
  const cancel = new AbortController();
  const sleeper = await session.spawn({ command: "sleep 100", abortSignal: cancel.signal });
  cancel.abort();
  await assert.rejects(sleeper.wait(), { name: "AbortError" });
});
