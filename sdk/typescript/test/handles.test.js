import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { createReadStream } from "node:fs";
import { buffer, text } from "node:stream/consumers";
import { test } from "node:test";
import { Holdpen } from "../dist/index.js";
import { connect, eventually, scene, startServer } from "./support.js";

const exitCodes = async (sandbox) => (await sandbox.processes()).map((one) => one.exitCode);

test("an abort or a failing callback ends the command, over HTTP too", async (t) => {
  const sandbox = await (await connect(t, "http", scene())).create({ sessionId: "box" });
  const [line, cancel] = ["echo up; sleep 100", new AbortController()];
  await assert.rejects(sandbox.run(line, { signal: cancel.signal, onOutput: () => cancel.abort() }), {
    name: "AbortError",
  });
  await assert.rejects(sandbox.run(line, { onOutput: async () => assert.fail("broken") }), /broken/);
  await assert.rejects(sandbox.run(line, { signal: cancel.signal }), { name: "AbortError" });
  assert.deepEqual(await exitCodes(sandbox), [137, 137]);
  await sandbox.destroy();
});

test("keys that nobody awaits arrive in order, and output is read from an offset", async (t) => {
  const sandbox = await (await connect(t, "ws", scene())).create();
  const cat = await sandbox.spawn("cat", [], { stdin: true });
  const keys = [...Array(100).keys()].map((number) => `${number}中`);
  for (const key of keys) cat.write(key);
  await assert.rejects(cat.wait({ timeout: 10 }), { code: "WAIT_TIMED_OUT" });
  await cat.closeInput();
  let seen = "";
  for await (const { text } of sandbox.process(cat.id).output({ stdoutOffset: 4 })) seen += text;
  assert.equal(seen, keys.slice(1).join(""));
  const sleeper = await sandbox.spawn("sleep", ["100"]);
  await sleeper.kill("SIGTERM");
  assert.equal((await sleeper.wait()).exitCode, 143);
});

test("files are streamed, watched and moved", async (t) => {
  const sandbox = await (await connect(t, "socket", scene())).create();
  const [data, watch] = [randomBytes(3_000_001), await sandbox.watch("projects")];
  await sandbox.upload("projects/data", data);
  for await (const event of watch) {
    assert.deepEqual(event, { type: "created", path: "data", isDirectory: false });
    break;
  }
  await assert.rejects(sandbox.upload("projects/data", createReadStream("/absent")), { code: "ENOENT" });
  await assert.rejects(sandbox.download("absent"), { code: "FILE_NOT_FOUND" });
  await sandbox.upload("/tmp/copy", await sandbox.download("projects", { archive: "tar" }), {
    archive: "tar",
  });
  await sandbox.rename("/tmp/copy/data", "~/moved");
  assert.ok(data.equals(await buffer(await sandbox.download("~/moved"))));
  assert.deepEqual(
    [await sandbox.mkdir("a/b"), (await sandbox.stat("a")).type, (await sandbox.listFiles("a")).length],
    [true, "folder", 1],
  );
  await sandbox.remove("a", { recursive: true });
  assert.equal(await sandbox.exists("a"), false);
});

test("the typed methods reach the rest", async (t) => {
  const place = scene();
  const client = await connect(t, "stdio", place);
  const sandbox = await client.create({ ask: true, labels: { user: "a" } });
  const reading = sandbox.execute("cat", [`${place.outside}/secret`]);
  await eventually(async () => (await client.invoke("sandbox:getPendingPermissions")).length);
  await sandbox.onApproval(() => "once");
  assert.equal((await reading).stdout, "dummy secret");
  await sandbox.snapshot("empty");
  const fork = await sandbox.fork();
  await fork.writeFile("new", "");
  assert.deepEqual([(await fork.apply()).applied, (await sandbox.diff()).length], [["new"], 1]);
  await sandbox.deleteSnapshot("empty");
  assert.ok((await sandbox.snapshots()).every(({ name }) => name !== "empty"));
  await sandbox.update({ labels: { user: "b" } });
  assert.deepEqual(
    [(await sandbox.info()).labels, (await client.list({ user: "b" })).length],
    [{ user: "b" }, 1],
  );
  const host = { network: { allowed: ["api.test"] } };
  await sandbox.allow(host);
  await sandbox.setSecret("KEY", "dummy-value-1234", ["api.test"]);
  assert.match((await sandbox.run("echo $KEY")).stdout, /^holdpen/);
  await sandbox.revoke({ ...host, secrets: ["KEY@api.test"] });
  assert.equal((await sandbox.why("network:access", "api.test")).allowed, false);
  assert.equal((await sandbox.quota({ processes: 50 })).quota.processes, 50);
  assert.deepEqual(
    [(await sandbox.monitor()).riskLevel, (await sandbox.report()).commands.length],
    ["low", 2],
  );
  await sandbox.stop();
  const { entries } = await sandbox.verifyAudit();
  assert.deepEqual(
    [(await sandbox.audit()).length, (await text(await sandbox.exportAudit())).split("\n").length > entries],
    [entries, true],
  );
});

test("an owner that the server does not act for is an error", async (t) => {
  const { env } = scene();
  const address = {
    url: await startServer(t, ["serve", "--listen", "127.0.0.1:0"], env),
    token: env.HOLDPEN_TOKEN,
  };
  await assert.rejects(Holdpen.connect({ ...address, owner: "ann" }), /acts for the owner rpc/);
  await (await Holdpen.connect({ ...address, owner: "rpc" })).close();
  await assert.rejects((await Holdpen.connect({ ...address, token: "wrong" })).list(), {
    code: "PERMISSION_DENIED",
  });
});
