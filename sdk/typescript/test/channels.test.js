// An Electron page's calls, as apps wrote them for the interface that holdpen replaces.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { test } from "node:test";
import { registerIpc } from "../dist/index.js";
import { connect, eventually, scene } from "./support.js";

const sessionId = "session-123";
const install = {
  sessionId,
  command: "npm",
  args: ["install", "lodash"],
  options: { cwd: "projects/myapp", timeout: 120000 },
};

async function page(t) {
  const handlers = new Map();
  const ipcMain = {
    handle: (channel, handler) => handlers.set(channel, handler),
    removeHandler: (channel) => handlers.delete(channel),
  };
  registerIpc(ipcMain, await connect(t, "stdio", scene()));
  assert.equal(handlers.size, 15);
  // Electron clones what passes between a page and its app.
  return {
    invoke: async (channel, params) =>
      structuredClone(await handlers.get(channel)({}, structuredClone(params))),
  };
}

test("each channel's example", async (t) => {
  const api = await page(t);
  const workspace = await api.invoke("sandbox:create", {
    sessionId,
    platform: "darwin",
    sandboxType: "native",
    memoryLimit: "2g",
    diskQuota: "10g",
  });
  for (const key of ["rootPath", "projectsPath", "nodeModulesPath", "pythonEnvPath", "binPath"])
    assert.ok(existsSync(workspace[key]), key);
  assert.equal((await api.invoke("sandbox:list")).length, 1);
  assert.equal((await api.invoke("sandbox:info", { sessionId })).createdAt, workspace.createdAt);

  await api.invoke("sandbox:writeFile", {
    sessionId,
    path: "projects/myapp/index.js",
    content: 'console.log("Hello");',
  });
  await api.invoke("sandbox:writeFile", { sessionId, path: "projects/myapp/package.json", content: "{}" });
  const result = await api.invoke("sandbox:execute", install);
  assert.deepEqual([result.exitCode, result.denials], [0, []], result.stderr);
  const { content } = await api.invoke("sandbox:readFile", {
    sessionId,
    path: "projects/myapp/package.json",
  });
  assert.ok(JSON.parse(content).dependencies.lodash);
  const { files } = await api.invoke("sandbox:readDir", { sessionId, path: "projects/myapp" });
  assert.ok(files.find((file) => file.name === "node_modules").isDirectory);
  assert.equal((await api.invoke("sandbox:status")).activeWorkspaces, 1);

  assert.ok((await api.invoke("sandbox:destroy", { sessionId, force: true })).success);
  assert.ok(!existsSync(workspace.rootPath));
  await assert.rejects(
    api.invoke("sandbox:execute", install),
    /WORKSPACE_NOT_FOUND: Sandbox already destroyed/,
  );
});

for (const ask of [undefined, ["package:install:npm"]]) {
  test(`check, request, install and clean up, with ask ${ask}`, async (t) => {
    const api = await page(t);
    await api.invoke("sandbox:create", {
      sessionId,
      platform: "darwin",
      sandboxType: "native",
      memoryLimit: "4g",
      diskQuota: "20g",
      ask,
    });
    const question = { sessionId, type: "package:install:npm", target: "lodash" };
    const perm = await api.invoke("sandbox:checkPermission", question);
    assert.equal(perm.allowed, !ask);
    if (!perm.allowed) {
      const request = api.invoke("sandbox:requestPermission", {
        ...question,
        reason: "Need lodash for utility functions",
      });
      await eventually(async () => (await api.invoke("sandbox:getPendingPermissions", {}))[0].reason);
      await api.invoke("sandbox:approvePermission", { requestId: perm.requestId });
      assert.equal((await request).approvedBy, "user");
    }
    assert.equal((await api.invoke("sandbox:execute", install)).exitCode, 0);
    const used = await api.invoke("sandbox:execute", {
      ...install,
      command: "node",
      args: ["-p", "require('lodash').sum([1, 2])"],
    });
    assert.equal(used.stdout, "3\n");

    for (const ws of await api.invoke("sandbox:list"))
      await api.invoke("sandbox:destroy", { sessionId: ws.id, force: true });
    assert.deepEqual(await api.invoke("sandbox:list"), []);
    assert.equal((await api.invoke("sandbox:cleanup")).freedSpace, "0 B");
  });
}

test("the next command finds what pip and npm installed", async (t) => {
  const sandbox = await (await connect(t, "stdio", scene())).create();
  for (const [command, ...args] of [
    ["pip", "install", "flask"],
    ["flask", "--version"],
    ["python3", "-c", "import flask"],
    ["npm", "install", "-g", "semver"],
    ["semver", "1.2.3"],
    ["npm", "install", "which"],
    ["node-which", "sh"],
  ]) {
    const result = await sandbox.execute(command, args);
    assert.equal(result.exitCode, 0, `${command}: ${result.stderr}`);
  }
  assert.ok(
    existsSync(`${sandbox.workspace.pythonEnvPath}/bin/flask`) &&
      existsSync(`${sandbox.workspace.binPath}/semver`),
  );
});
