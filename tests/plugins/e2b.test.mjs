// E2B's own JavaScript SDK against `holdpen serve --e2b`.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { buffer } from "node:stream/consumers";
import { after, test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { CommandExitError, NotFoundError, Sandbox, Template, TimeoutError } from "e2b";

const server = spawn("holdpen", ["serve", "--e2b", "--isolation", process.env.ISOLATION], {
  stdio: ["ignore", "ignore", "pipe"],
});
after(() => server.kill());
const [line] = await once(createInterface(server.stderr), "line");
for (const [, name, value] of line.matchAll(/(E2B_\w+)=(\S+)/g)) process.env[name] = value;

async function create(t, ...options) {
  const sandbox = await Sandbox.create(...options);
  t.after(() => sandbox.kill());
  return sandbox;
}

async function eventually(look) {
  for (let tries = 0; !(await look()); tries++) {
    assert.ok(tries < 1200, `it never happened: ${look}`);
    await setTimeout(50);
  }
}

test("a sandbox's life", async (t) => {
  const metadata = { "a b": "c&=文" };
  const [sandbox, other] = [await create(t, { metadata, envs: { A: "b" } }), await create(t)];
  const listed = await Sandbox.list({ query: { metadata } }).nextItems();
  assert.deepEqual(
    [listed.map((one) => one.sandboxId), (await sandbox.getInfo()).metadata],
    [[sandbox.sandboxId], metadata],
  );
  assert.equal((await Sandbox.getFullInfo(other.sandboxId)).templateId, "base");
  await (await Sandbox.connect(sandbox.sandboxId)).commands.run("echo $A >kept");
  const [fork] = await (await sandbox.connect()).fork();
  assert.deepEqual(
    [await fork.files.read("kept"), await fork.kill(), await fork.kill()],
    ["b\n", true, false],
  );
  assert.ok((await sandbox.getMetrics())[0].diskTotal > 0);
  await sandbox.updateNetwork({ allowInternetAccess: false });
  await assert.rejects(sandbox.updateNetwork({}), /closed/);
  await other.setTimeout(1000);
  await eventually(async () => !(await other.isRunning()));
});

test("what cannot be offered says so", async (t) => {
  const sandbox = await create(t);
  for (const call of [
    () => sandbox.pause(),
    () => sandbox.betaPause(),
    () => sandbox.createSnapshot(),
    () => sandbox.listSnapshots().nextItems(),
    () => Sandbox.deleteSnapshot("any"),
    () => sandbox.getMcpToken(),
    () => sandbox.commands.run("id", { user: "root" }),
    () => Template.build(Template().fromBaseImage(), "built"),
  ])
    await assert.rejects(call, /holdpen does not offer/, String(call));
  assert.ok(sandbox.getMcpUrl().includes(sandbox.getHost(50005)));
});

test("commands", async (t) => {
  const { commands } = await create(t);
  let heard = "";
  const result = await commands.run("echo $A; echo bad >&2", {
    envs: { A: "文" },
    onStdout: (text) => (heard += text),
  });
  assert.deepEqual([heard, result.stderr, result.exitCode], ["文\n", "bad\n", 0]);
  await assert.rejects(
    commands.run("exit 3"),
    (error) => error instanceof CommandExitError && error.exitCode === 3,
  );
  const cat = await commands.run("cat", { background: true, stdin: true });
  assert.deepEqual(
    (await commands.list()).map((one) => one.pid),
    [cat.pid],
  );
  await cat.disconnect();
  const again = await commands.connect(cat.pid);
  await commands.sendStdin(cat.pid, "one ");
  const input = commands.streamInput(cat.pid);
  await input.send("two");
  await input.close();
  await commands.closeStdin(cat.pid);
  assert.equal((await again.wait()).stdout, "one two");
  const sleeper = await commands.run("sleep 100", { background: true });
  assert.deepEqual([await sleeper.kill(), await commands.kill(sleeper.pid)], [true, false]);
  await assert.rejects(commands.run("sleep 100", { timeoutMs: 500 }), TimeoutError);
});

test("a terminal", async (t) => {
  const { pty } = await create(t);
  let screen = "";
  const onData = (bytes) => (screen += Buffer.from(bytes));
  const first = await pty.create({ rows: 24, cols: 80, onData });
  await first.disconnect();
  const shell = await pty.connect(first.pid, { onData });
  await pty.resize(shell.pid, { rows: 30, cols: 100 });
  await pty.sendInput(shell.pid, Buffer.from("stty "));
  const input = pty.streamInput(shell.pid);
  await input.send("size\n");
  await input.close();
  await eventually(() => screen.includes("30 100"));
  assert.deepEqual([await pty.kill(shell.pid), await pty.kill(shell.pid)], [true, false]);
});

test("files", async (t) => {
  const [{ files }, data, events] = [await create(t), randomBytes(3_000_000), []];
  assert.deepEqual([await files.makeDir("a"), await files.makeDir("a")], [true, false]);
  const watch = await files.watchDir("a", (event) => events.push(`${event.type} ${event.name}`));
  assert.equal((await files.write("a/文", "text")).path, "/home/user/a/文");
  await eventually(() => events.includes("write 文"));
  await watch.stop();
  await files.writeFiles([
    { path: "b/one", data: new Blob([data]) },
    { path: "b/two", data: "" },
  ]);
  await files.write("three", new Blob([data]).stream(), { gzip: true });
  assert.ok(data.equals(await files.read("b/one", { format: "bytes" })));
  assert.ok(data.equals(await buffer(await files.read("three", { format: "stream" }))));
  assert.deepEqual([await files.read("b/two"), (await files.rename("b/one", "b/moved")).name], ["", "moved"]);
  assert.deepEqual(
    (await files.list("b")).map((one) => one.size),
    [data.length, 0],
  );
  assert.equal((await files.getInfo("b")).type, "dir");
  await files.remove("b");
  assert.equal(await files.exists("b"), false);
  await assert.rejects(files.read("b"), NotFoundError);
});

test("addresses", async (t) => {
  const [sandbox, body] = [await create(t), new FormData()];
  body.append("file", new Blob(["served"]), "other");
  await fetch(await sandbox.uploadUrl("page"), { method: "POST", body });
  assert.equal(await (await fetch(await sandbox.downloadUrl("page"))).text(), "served");
  const port = 8500 + (process.pid % 400);
  await sandbox.commands.run(`python3 -m http.server ${port}`, { background: true });
  await eventually(
    () =>
      execFileSync("curl", ["-s", "--noproxy", "*", `http://${sandbox.getHost(port)}/page`]).toString() ===
      "served",
  );
});

test("no public method is left out", async (t) => {
  const [sandbox, source] = [await create(t), readFileSync(new URL(import.meta.url), "utf8")];
  const types = readFileSync(new URL(import.meta.resolve("e2b").replace(/mjs$|js$/, "d.ts")), "utf8");
  for (const part of [sandbox, sandbox.files, sandbox.commands, sandbox.pty]) {
    const declared = types.match(new RegExp(`^declare class ${part.constructor.name} .*?^}`, "ms"))[0];
    const names = [...declared.matchAll(/^ {2}(?:static )?(?!constructor)(\w+)[<(]/gm)].map(
      ([, name]) => name,
    );
    assert.deepEqual([names.length > 3, names.filter((name) => !source.includes(`.${name}(`))], [true, []]);
  }
});
