// Seeing what an agent did, and keeping it or not.

import assert from "node:assert/strict";
import { test } from "node:test";
import { connect } from "../support.js";
import { HOSTILE, HOSTILE_SHOWN, openConsole } from "./person.js";

test("a person reviews runs, forks and workspaces", async (t) => {
  const person = await openConsole(t);
  const { page, sh, sees, lacks, press, follow, agree, use, find, go, check, outside } = person;
  const last = async () => JSON.parse(await sh("holdpen info last --json")).id;
  const file = (name) => use(page.getByRole("button", { name: new RegExp(`^${name} `) }));
  await sees("No sandbox yet");
  await sh(
    "git init -q -b main && git config user.name A && git config user.email a@b.test && mkdir src && seq 5 >src/a.js && echo one >notes && git add . && git commit -qm first",
  );

  await t.test("a failed run looks failed, in the list and in its report", async () => {
    const job = `sed -i s/3/three/ src/a.js && git commit -qam "$HOSTILE"\necho "$HOSTILE" | tee -a notes >"$HOSTILE"; cat ${outside}/secret; exit 3`;
    await sh('holdpen run -- echo quiet; holdpen run --snapshot --env HOSTILE -- sh -c "$JOB"', { JOB: job });
    await sees("exit 3");
    await sees("1 refusal");
    await check("list");
    await page.getByRole("searchbox").fill("SED -I");
    await lacks("echo quiet");
    await page.reload();
    await sees("exit 3");
    assert.deepEqual(
      [await page.getByRole("searchbox").inputValue(), await page.locator("tbody tr").count()],
      ["SED -I", 1],
    );
    await use(page.locator("tbody a"));
    for (const text of [
      "Failed",
      `Next time, add --allow-read ${outside}/secret`,
      "Files changed (3)",
      "Branches and tags changed (1)",
      HOSTILE_SHOWN,
    ])
      await sees(text);
    assert.match(await page.locator("main").innerText(), /"\$HOSTILE"\necho/);
    await check("report");
  });

  await t.test("one file is undone, then all, and that is redone", async () => {
    await follow("src/a.js");
    await page.locator(".gained", { hasText: "+three" }).waitFor();
    await sees("Branch main: 1 new commit");
    await check("review");
    await file("notes");
    await page.locator(".gained", { hasText: HOSTILE_SHOWN }).waitFor();
    await press("Undo this file");
    await sees("2 files changed");
    assert.equal(await sh("cat notes; grep -c three src/a.js"), "one\n1\n");
    await press("Undo all…");
    await check("question");
    await agree("Undo");
    await sees("0 files changed");
    assert.equal(await sh("git log --format=%s; git status --short"), "first\n");
    await press("Redo");
    await sees("2 files changed");
    assert.equal(await sh("git log --format=%s -1"), `${HOSTILE}\n`);
    await press("Redo");
    await sees("3 files changed");
    await sh("echo mine >mine");
    await sees("someone else");
    await sh("rm mine; git checkout -q notes");
  });

  await t.test("a fork is applied, and its conflict is shown", async () => {
    await sh("holdpen run --fork -- sh -c 'echo theirs >notes; echo new >added'; echo mine >notes");
    await go(`#/${await last()}/review`);
    await sees("2 files changed in this fork");
    await press("Apply all…");
    await agree("Apply");
    await sees("Conflicts (1)");
    assert.match(await sh("cat added notes"), /^new\n<<<<<<<.*mine.*theirs/s);
    await check("conflicts");
    await file("added");
    await press("Undo this file");
    await sees("1 file changed in this fork");
    await press("Show what was applied last");
    await sees("Undo the last apply…");
  });

  const client = await connect(t, "stdio", person);
  const box = await client.create({ sessionId: "box", memoryLimit: "200m" });

  await t.test("a refusal's fix is applied, shown as a grant, and revoked", async () => {
    const cat = async () => (await box.execute("cat", [`${outside}/secret`])).stdout;
    assert.equal(await cat(), "");
    await go("#/box");
    await press(`Allow: --allow-read ${outside}/secret`);
    await agree("Allow");
    await sees("box now has");
    await sees("allowed since");
    assert.equal(await cat(), "dummy secret");
    await follow("Policy");
    await sees("from the profile npm");
    await check("policy");
    await press(`Revoke ${outside}/secret`);
    await agree("Revoke");
    await sees("box no longer has");
    assert.equal(await cat(), "");
  });

  await t.test("named snapshots are taken and gone back to", async () => {
    await follow("Review");
    for (const name of ["early", "late"]) {
      await page.getByPlaceholder("Name").fill(name);
      await press("Take snapshot");
      await sees(`The snapshot ${name} holds`);
      await box.run(`mkdir -p many/${name}; cd many/${name}; seq 70 | xargs touch`);
    }
    await sees("70 files changed");
    await press("Compare with early");
    await sees("140 files changed since early");
    await use(page.getByRole("button", { name: /^late\/ / }));
    await page.locator('[data-id="many/late/70"]').waitFor();
    await press("Undo all…");
    await agree("Undo");
    await sees("0 files changed");
    assert.equal(await box.exists("many"), false);
  });

  await t.test("a background command's output comes as text, and Stop asks and shows", async () => {
    const cat = await box.spawn("cat", [], { stdin: true });
    await follow("Output");
    await cat.write(`\u001b[31m${HOSTILE}\n`);
    await sees(HOSTILE_SHOWN);
    await cat.write("and later\n");
    await sees("and later");
    await check("output");
    await press("Stop");
    await agree("Cancel");
    assert.equal((await box.processes()).at(-1).exitCode, null);
    await press("Stop");
    await agree("Stop");
    await sees("box is stopped");
    await page.locator("h1 + * .badge", { hasText: "stopped" }).waitFor();
  });

  await t.test("charts cover what came before the page was open, and a spent quota shows", async () => {
    await go("#/");
    await box.execute("python3", ["-c", "import time; held = b'x' * (60 << 20); time.sleep(2.5)"]);
    await box.quota({ cpuTime: (await box.quota()).resourceUsage.cpuTime + 300 });
    await box.run("while :; do :; done");
    await sees("out of CPU time");
    await sees("hit its cpu quota");
    await go("#/box/use");
    await page.getByRole("img", { name: /^Memory over its life, at most [6-9]\d/ }).waitFor();
    await page
      .locator("section", { hasText: "used up" })
      .locator("line.mark.bad")
      .waitFor({ state: "attached" });
    await sees("None so far");
    assert.ok(!/\b1 B\b/.test(await page.locator("main").innerText()));
    await check("use");
  });

  await t.test("Destroy warns that undo goes, and the name is then not found", async () => {
    await press("Destroy");
    await sees("Undo of its workspace goes with it");
    await agree("Destroy");
    await sees("box is destroyed");
    assert.deepEqual(await client.list(), []);
    for (const name of ["never", "box"]) {
      await go(`#/${name}`);
      await sees(`No sandbox is called ${name}`);
    }
    await find("heading", "Not found").waitFor();
    await follow("see what it did");
    await sees("Commands (");
  });

  await t.test("Stop of a run says that its /tmp goes", async () => {
    const running = sh("holdpen run -- sleep 200; echo $?");
    await go("#/?filter=sleep 200");
    await use(page.locator("tbody tr", { hasText: "running" }).locator("a"));
    await press("Stop");
    await sees("its /tmp goes with it");
    await agree("Stop");
    await sees("holdpen ended it");
    assert.equal(await running, "125\n");
  });
});
