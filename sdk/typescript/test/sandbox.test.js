import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { test } from "node:test";
import { Holdpen } from "../dist/index.js";
import { connect, eventually, scene } from "./support.js";

test("output arrives while its command runs, and only at its own callback", async (t) => {
  const sandbox = await (await connect(t, "stdio", scene())).create();
  const script = "printf '%s \\344' $0; until [ -e go ]; do sleep 0.02; done; printf '\\270\\255'";
  const seen = { a: "", b: "" };
  const running = Object.keys(seen).map((name) =>
    sandbox.execute("sh", ["-c", script, name], { onOutput: (data) => (seen[name] += data) }),
  );
  await eventually(() => seen.a && seen.b);
  await sandbox.writeFile("go", Uint8Array.of(255, 0));
  await Promise.all(running);
  assert.deepEqual(seen, { a: "a 中", b: "b 中" });
  assert.deepEqual([...(await sandbox.readBytes("go"))], [255, 0]);
});

test("a callback answers requests, and one that throws denies", async (t) => {
  const place = scene();
  const answers = [() => false, () => assert.fail("broken"), () => "once", async () => true];
  const sandbox = await (await connect(t, "ws", place)).create({ onApproval: () => answers.shift()() });
  const outputs = [];
  for (let round = 0; round < 5; round++)
    outputs.push((await sandbox.execute("cat", [`${place.outside}/secret`])).stdout);
  assert.deepEqual(outputs, ["", "", "dummy secret", "dummy secret", "dummy secret"]);
  assert.equal(answers.length, 0);
});

for (const ending of ["", "process.kill(process.pid, 'SIGKILL')"]) {
  test(`a program that ends ${ending ? "by a kill" : "without closing"} leaves only its named workspaces`, async (t) => {
    const place = scene();
    const program = `
      const { Holdpen } = await import(${JSON.stringify(new URL("../dist/index.js", import.meta.url))});
      const client = await Holdpen.start();
      await (await client.create({ sessionId: "named" })).writeFile("kept", "work");
      console.log((await client.create()).workspace.rootPath);
      ${ending}`;
    const { stdout } = spawnSync("node", ["--input-type=module", "-e", program], {
      env: { ...process.env, ...place.env },
      encoding: "utf8",
    });
    assert.match(stdout, /workspace\n$/);
    await eventually(() => !existsSync(stdout.trim()));
    const again = await connect(t, "stdio", place);
    assert.equal(await (await again.open("named")).readFile("kept"), "work");
  });
}

test("a missing program and a closed client are clear errors", async () => {
  await assert.rejects(Holdpen.start({ binary: "/absent" }), /install holdpen/);
  const client = await Holdpen.start(scene());
  const sandbox = await client.create();
  const sleeping = assert.rejects(sandbox.execute("sleep", ["100"]), { code: "SANDBOX_UNAVAILABLE" });
  await client.close();
  await sleeping;
  assert.ok(!existsSync(sandbox.workspace.rootPath));
});
