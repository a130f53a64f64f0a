// The console in real Chromium. With $SHOTS, each view is also saved there as a picture.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { chromium } from "playwright-core";
import { connect, eventually, scene } from "./support.js";

const HOSTILE = '<img src=x onerror="document.title=1">\u202e';
const ENTRIES = process.env.SHOTS ? 100_000 : 200;

async function openConsole(t, { env }) {
  const server = spawn("holdpen", ["console"], {
    env: { ...process.env, ...env },
    stdio: ["ignore", "pipe", "inherit"],
  });
  t.after(() => server.kill() && once(server, "exit"));
  const [url] = await once(createInterface(server.stdout), "line");
  const browser = await chromium.launch({ executablePath: "/usr/bin/chromium" });
  t.after(() => browser.close());
  const page = await browser.newPage({ viewport: { width: 1180, height: 640 } });
  page.setDefaultTimeout(120_000);
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
  page.on(
    "request",
    (request) => /^(data:|http:\/\/127\.0\.0\.1:)/.test(request.url()) || faults.push(request.url()),
  );
  page.on("dialog", (dialog) => dialog.accept());
  await page.goto(url);
  return { page, url, faults };
}

async function shoot(page, name, delay = 1500) {
  if (!process.env.SHOTS) return;
  await setTimeout(delay);
  for (const colorScheme of ["dark", "light"]) {
    await page.emulateMedia({ colorScheme });
    await page.screenshot({ path: join(process.env.SHOTS, `${name}-${colorScheme}.png`) });
  }
}

test("a person watches, answers and ends a sandbox", async (t) => {
  const place = scene();
  const { page, url, faults } = await openConsole(t, place);
  const client = await connect(t, "stdio", place);
  const [press, follow] = ["button", "link"].map(
    (role) => (name) => page.getByRole(role, { name, exact: true }).click(),
  );
  const sees = (text) => page.getByText(text).first().waitFor();
  const project = join(place.outside, "project");
  mkdirSync(project);
  for (let number = 0; number < 500; number++) writeFileSync(join(project, `chapter-${number}.md`), "");
  await sees("No sandbox yet");
  await shoot(page, "empty");
  const box = await client.create({
    sessionId: "docs-agent",
    ask: true,
    askTimeout: 240_000,
    memoryLimit: "256m",
    permissions: { fileSystem: { write: [project] } },
  });
  await follow("docs-agent");
  for (const [tab, text] of [
    ["Findings", "found nothing"],
    ["Log", "1 entry"],
    ["Use", "of 256 MiB"],
  ]) {
    await follow(tab);
    await sees(text);
    await shoot(page, `empty-${tab}`);
  }

  await t.test("the page needs the token", async () => {
    const statuses = [url, url.split("?")[0], `${url}x`].map(async (one) => (await fetch(one)).status);
    assert.deepEqual(await Promise.all(statuses), [200, 401, 401]);
  });

  await t.test("a denial holds, and an approval by keyboard lets the command finish", async () => {
    const cat = () => box.execute("cat", [join(place.outside, "secret")]);
    const denied = cat();
    await press("Deny");
    assert.equal((await denied).exitCode, 1);
    await page.locator(".request").waitFor({ state: "detached" });
    const approved = cat();
    await page.locator("button.main:enabled").waitFor();
    await page.locator(".brand").focus();
    for (const key of ["Tab", "Tab", "Tab", "Tab", "Enter"]) await page.keyboard.press(key);
    assert.equal((await approved).stdout, "dummy secret");
  });

  await t.test("hostile names stay text, and the log can be searched and paged", async () => {
    await box.execute("cat", [`/${HOSTILE}`]);
    await box.execute("sh", ["-c", `seq -f /tmp/part-%.0f ${ENTRIES} | xargs cat 2>/dev/null`]);
    await follow("Log");
    await sees(`/tmp/part-${ENTRIES}`);
    await shoot(page, "log");
    await press("Older");
    await sees(`/tmp/part-${ENTRIES - 60}`);
    await page.getByRole("searchbox").fill("onerror");
    await sees('<img src=x onerror="document.title=1">\\u{202e}');
    assert.deepEqual([await page.locator("img").count(), await page.getByText("/tmp/part-").count()], [0, 0]);
  });

  await t.test("a suspended sandbox shows its evidence, and can be resumed", async () => {
    const deleting = box.execute("sh", ["-c", `rm ${project}/*`]);
    await follow("Findings");
    await sees("suspended");
    await sees("mass-deletion");
    await shoot(page, "findings");
    await page.getByRole("link", { name: "chapter-" }).first().click();
    await page.locator("tr", { has: page.locator("mark"), hasText: "file-delete" }).waitFor();
    assert.ok(existsSync(join(project, "chapter-99.md")));
    await press("Resume");
    assert.deepEqual([(await deleting).exitCode, existsSync(join(project, "chapter-99.md"))], [0, false]);
  });

  await t.test("use is charted, and a sandbox can be stopped and destroyed", async () => {
    const grow =
      "import time\nheld = []\nfor n in range(600): held = held[:n % 19 and None] + [b'x' * 9_000_000]; time.sleep(0.7)";
    const running = box.execute("python3", ["-c", grow]);
    await follow("Use");
    await page.getByText(/^[\d.]+ MiB of 256 MiB/).waitFor();
    if (process.env.SHOTS) {
      await setTimeout(60_000);
      await client.invoke("sandbox:requestPermission", {
        sessionId: "docs-agent",
        type: "network:access",
        target: "api.example.com:443",
        reason: "to fetch the schema",
        wait: false,
      });
      await shoot(page, "use");
      await follow("holdpen");
      await shoot(page, "overview");
      await page.goBack();
    }
    await press("Stop");
    assert.equal((await running).error, "the sandbox was stopped");
    await press("Destroy");
    await sees("destroyed");
    await eventually(() => !existsSync(box.workspace.rootPath));
  });
  assert.deepEqual(faults, []);
});
