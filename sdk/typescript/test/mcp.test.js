import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { eventually, scene } from "./support.js";

test("the official client lists and calls the tools", async (t) => {
  const { outside, env: own } = scene();
  const [env, project] = [{ ...process.env, ...own }, `${outside}/project`];
  mkdirSync(project);
  const client = new Client({ name: "test", version: "1" });
  await client.connect(
    new StdioClientTransport({ command: "holdpen", args: ["mcp", "--allow-write", project], env }),
  );
  t.after(() => client.close());
  const call = (name, args, options) => client.callTool({ name, arguments: args }, undefined, options);

  const { tools } = await client.listTools();
  assert.deepEqual(
    tools.map((tool) => tool.name),
    [
      "run_command",
      "read_file",
      "write_file",
      "list_files",
      "read_audit_log",
      "edit_file",
      "start_command",
      "read_command",
      "stop_command",
    ],
  );
  await call("write_file", { path: `${project}/a.txt`, content: "hello" });
  assert.equal(readFileSync(`${project}/a.txt`, "utf8"), "hello");
  assert.equal(
    (await call("run_command", { command: "tr a-z A-Z <a.txt | tee b.txt", cwd: project })).structuredContent
      .stdout,
    "HELLO",
  );
  assert.equal((await call("read_file", { path: `${project}/b.txt` })).content[0].text, "HELLO");
  assert.equal((await call("list_files", { path: project })).structuredContent.files.length, 2);

  const refusals = [
    await call("run_command", { command: `cat ${outside}/secret` }),
    await call("read_file", { path: `${outside}/secret` }),
    await call("write_file", { path: `${outside}/new`, content: "" }),
    await call("run_command", { command: "true", permissions: {} }),
  ];
  assert.ok(refusals.every((result) => result.isError) && !JSON.stringify(refusals).includes("dummy secret"));
  assert.ok(!existsSync(`${outside}/new`));
  const { entries } = (await call("read_audit_log", { denied: true })).structuredContent;
  assert.equal(entries.filter((entry) => entry.target.startsWith(outside)).length, 3);
  await assert.rejects(call("approve", {}), /no tool/);

  const holdpen = (...args) => JSON.parse(execFileSync("holdpen", [...args, "--json"], { env }));
  const [{ id }] = holdpen("list");
  const cancel = new AbortController();
  const sleeping = assert.rejects(call("run_command", { command: "sleep 100" }, { signal: cancel.signal }));
  await eventually(() => holdpen("ps", id).length === 3);
  cancel.abort();
  await sleeping;
  await eventually(() => holdpen("ps", id)[2].exitCode === 137);
  await client.close();
  await eventually(() => holdpen("list")[0].status === "destroyed");
});

test("a model can edit, page through files, see images, and keep a server running", async (t) => {
  const { outside, env: own } = scene();
  const client = new Client({ name: "test", version: "1" });
  const args = ["mcp", "--allow-write", outside, "--publish", "0:8432"];
  await client.connect(
    new StdioClientTransport({ command: "holdpen", args, env: { ...process.env, ...own } }),
  );
  t.after(() => client.close());
  const call = (name, args, options) => client.callTool({ name, arguments: args }, undefined, options);
  const said = async (...words) => (await call(...words)).content[0].text;

  const path = `${outside}/notes`;
  writeFileSync(path, "one\r\ntwo\r\ntwo\r\n");
  assert.ok((await call("edit_file", { path, oldText: "two", newText: "2" })).isError);
  await call("edit_file", { path, oldText: "one\ntwo", newText: "1\n2" });
  assert.equal(readFileSync(path, "utf8"), "1\r\n2\r\ntwo\r\n");
  assert.equal(
    await said("read_file", { path, offset: 2, limit: 1 }),
    "2\r\n[these are lines 2 to 2; go on with offset 3]",
  );
  writeFileSync(path, "a line\n".repeat(500_000));
  assert.match(await said("read_file", { path }), /go on with offset 2001]$/);
  writeFileSync(path, Buffer.from("89504e470d0a1a0a00", "hex"));
  assert.deepEqual((await call("read_file", { path })).content, [
    { type: "image", mimeType: "image/png", data: "iVBORw0KGgoA" },
  ]);

  assert.equal(await said("run_command", { command: "echo plain" }), "plain\n[exit code 0]");
  const started = await said("start_command", {
    command: "until [ -e go ]; do sleep 0.05; done; echo later; sleep 100",
  });
  assert.match(started, /Started command 2\..*port 8432 at http:/s);
  let beats = 0;
  const onprogress = () => beats++ || call("write_file", { path: "go", content: "" });
  await call("run_command", { command: "until [ -e go ]; do sleep 0.05; done" }, { onprogress });
  assert.equal(await said("read_command", { id: 2, wait: 50_000 }), "later\n[still running]");
  assert.match(await said("stop_command", { id: 2 }), /exit code 137/);
  // Given an empty pipe, `rg` would search that.
  assert.equal(await said("run_command", { command: "test -c /dev/stdin" }), "[exit code 0]");
});
