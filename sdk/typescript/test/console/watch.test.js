// Answering requests, reading the log, and a server that goes away.

import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { test } from "node:test";
import { connect, eventually } from "../support.js";
import { HOSTILE, HOSTILE_SHOWN, openConsole, startConsole } from "./person.js";

test("a person watches a sandbox", async (t) => {
  const person = await openConsole(t);
  const {
    page,
    url,
    env,
    sh,
    sees,
    lacks,
    press,
    follow,
    agree,
    use,
    reach,
    find,
    hasFocus,
    go,
    check,
    outside,
    project,
  } = person;
  const client = await connect(t, "stdio", person);
  const box = await client.create({
    sessionId: "box",
    ask: true,
    askTimeout: 240_000,
    permissions: { fileSystem: { write: [project] } },
  });
  const pending = () => client.invoke("sandbox:getPendingPermissions");
  const ask = (target) =>
    client.invoke("sandbox:requestPermission", {
      sessionId: "box",
      type: "network:access",
      target,
      wait: false,
    });
  const focus = () => page.evaluate(() => document.activeElement.id || document.activeElement.tagName);
  await follow("box");

  await t.test("the page needs the token, and says so in words", async () => {
    const replies = await Promise.all([url, url.split("?")[0], `${url}x`].map((one) => fetch(one)));
    assert.deepEqual(
      replies.map(({ status }) => status),
      [200, 401, 401],
    );
    assert.match(await replies[2].text(), /^This address is out of date/);
  });

  await t.test("a request is seen when scrolled down, is readable, and leaves the focus near", async () => {
    await box.run("seq -f /tmp/Part-%.0f 200 | xargs cat 2>/dev/null");
    await follow("Log");
    await sees("/tmp/Part-200");
    await page.evaluate(() => scrollTo(0, 1000));
    const reading = box.execute("cat", [`${outside}/secret`]);
    const path = page.locator(".request .code");
    await path.waitFor();
    const { y, width, height } = await path.boundingBox();
    assert.ok(y > 0 && y < 720 && width > 250 && height < 70, `${y} ${width} ${height}`);
    assert.ok((await page.locator("td.wide").first().boundingBox()).width > 250);
    await check("request");
    await press("Approve once");
    assert.equal((await reading).stdout, "dummy secret");
    await path.waitFor({ state: "detached" });
    assert.equal(await focus(), "requests");
  });

  await t.test("a double click gives one answer", async () => {
    await go("#/box");
    const sleeper = await box.spawn("sleep", ["200"]);
    for (const name of ["a", "b", "c"]) await ask(`${name}.test`);
    await sees("c.test");
    for (const [name, left] of [
      ["Deny", 2],
      ["Approve once", 1],
    ]) {
      const button = page.getByRole("button", { name, exact: true }).last();
      await button.click();
      // The second click comes once the next request lies under the pointer, and has settled.
      await page.locator(".request").nth(left).waitFor({ state: "detached" });
      await button.and(page.locator(":not([aria-disabled])")).hover();
      await page.mouse.down({ clickCount: 2 });
      await page.mouse.up({ clickCount: 2 });
      await box.info();
      assert.equal((await pending()).length, left);
    }
    await press("Deny");
    await eventually(async () => (await pending()).length === 0);
    await find("button", "Stop").hover();
    await page.mouse.down({ clickCount: 2 });
    await page.mouse.up({ clickCount: 2 });
    assert.equal(await page.getByRole("dialog").count(), 0);
    await sleeper.kill();
  });

  await t.test("the log tells an expired request from a denied one", async () => {
    await sh(`holdpen run --ask --ask-timeout 200ms -- cat ${outside}/secret </dev/null`);
    await go(`#/${JSON.parse(await sh("holdpen info last --json")).id}/log`);
    await sees("expired: no answer came in time");
    await go("#/box/log");
    await sees("denied by a person");
  });

  await t.test("the log is paged, and searched in either case, with a count", async () => {
    const numbers = page.locator("tbody td:first-child");
    const next = String((await numbers.last().textContent()) - 1);
    await press("Older");
    await numbers.first().getByText(next, { exact: true }).waitFor();
    await box.execute("cat", [`/tmp/${HOSTILE}`, "/tmp/École"]);
    await page.getByRole("searchbox").fill("/TMP/part-19");
    const { count } = await client.invoke("sandbox:countAudit", { sessionId: "box", search: "/tmp/Part-19" });
    await sees(new RegExp(`^${count} of \\d+ entries`));
    assert.deepEqual([count >= 11, await page.locator("tbody tr").count()], [true, count]);
    await page.getByRole("searchbox").fill("éCOLE");
    await sees(HOSTILE_SHOWN);
    await check("log");
    await page.getByRole("searchbox").fill("");
  });

  await t.test("an open row pauses the log aloud, and keeps the focus", async () => {
    await sees(/^\d+ entries$/);
    const id = await page.locator("tbody tr").first().getAttribute("data-id");
    const row = page.locator(`tr[data-id="${id}"] summary`);
    await use(row);
    await box.run("echo fresh");
    await sees("The log is paused");
    assert.deepEqual([await hasFocus(row), await page.getByText("echo fresh").count()], [true, 0]);
    await press("Show them");
    await sees("echo fresh");
  });

  await t.test("the focus stays while the list gains a row", async () => {
    await go("#/");
    await reach(find("link", "box"));
    await client.create({ sessionId: "newer" });
    await sees("newer");
    assert.ok(await hasFocus(find("link", "box")));
  });

  await t.test("after a mass deletion, the count and the evidence agree with the disk", async () => {
    for (const ending of ["Resume", "Stop"]) {
      await sh("seq -f chapter-%.0f 400 | xargs touch; sleep 0.05");
      const own = await client.create({
        sessionId: ending,
        permissions: { fileSystem: { write: [project] } },
      });
      const deleting = own.run(`rm ${project}/*`);
      await go(`#/${ending}/findings`);
      await sees("See why");
      await check("findings");
      await press(ending);
      if (ending === "Stop") await agree("Stop");
      await deleting;
      const left = readdirSync(project);
      await sees(`${400 - left.length} events`);
      await sees(`the first and the last of ${400 - left.length}`);
      const cited = await page.getByRole("link", { name: "chapter-" }).allInnerTexts();
      assert.deepEqual(
        [left.length === 0, cited.length > 3, cited.filter((path) => left.includes(path.split("/").at(-1)))],
        [ending === "Resume", true, []],
      );
    }
    await use(page.getByRole("link", { name: "chapter-" }).first());
    await page.locator("tr", { has: page.locator("mark"), hasText: "file-delete" }).waitFor();
  });

  await t.test("a console that is paused, down or new is described as it is now", async () => {
    const port = new URL(url).port;
    await ask("d.test");
    await sees("d.test");
    person.server.kill("SIGSTOP");
    await sees("This page shows how things stood at");
    await check("lost");
    person.server.kill("SIGCONT");
    await lacks("does not answer");
    await person.end();
    await sees("does not answer");
    await press("Approve");
    await sees("got no answer");
    const again = await startConsole(t, env, port);
    await lacks("does not answer");
    await lacks("got no answer");
    assert.equal((await pending()).length, 1);
    await again.end();
    await startConsole(t, { ...env, HOLDPEN_TOKEN: "another" }, port);
    await sees("Open the new address");
    assert.ok(!/Authorization|jsonrpc/.test(await page.locator("body").innerText()));
  });
});
