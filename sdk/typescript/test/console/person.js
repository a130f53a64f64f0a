// A person at the console in real Chromium. On a narrow page they use the keyboard alone, and on a wide one the mouse.
// With $SHOTS, each view that is checked is also saved there as a picture.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import axe from "axe-core";
import { chromium } from "playwright-core";
import { scene } from "../support.js";

export const WIDTH = Number(process.env.WIDTH);
export const HOSTILE = '<img src=x onerror="document.title=1">\u202e';
export const HOSTILE_SHOWN = HOSTILE.replace("\u202e", "\\u{202e}");

export async function startConsole(t, env, port = 0) {
  const server = spawn("holdpen", ["console", "--listen", `127.0.0.1:${port}`], {
    env: { ...process.env, ...env },
    stdio: ["ignore", "pipe", "inherit"],
  });
  const ended = once(server, "exit");
  const end = () => server.kill("SIGKILL") && ended;
  t.after(end);
  const [url] = await once(createInterface(server.stdout), "line");
  return { server, url, end };
}

export async function openConsole(t) {
  const place = scene();
  const project = join(place.outside, "project");
  mkdirSync(project);
  const started = await startConsole(t, place.env);
  const browser = await chromium.launch({ executablePath: "/usr/bin/chromium" });
  t.after(() => browser.close());
  const page = await browser.newPage({ viewport: { width: WIDTH, height: 720 } });
  page.setDefaultTimeout(Number(process.env.PATIENCE ?? 120_000));
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on(
    "console",
    (message) =>
      message.type() === "error" &&
      !message.text().startsWith("Failed to load") &&
      faults.push(message.text()),
  );
  page.on(
    "request",
    (request) => /^(data:|http:\/\/127\.0\.0\.1:)/.test(request.url()) || faults.push(request.url()),
  );
  t.after(() => assert.deepEqual(faults, []));
  await page.goto(started.url);

  const hasFocus = (target) => target.evaluate((node) => node === document.activeElement);
  async function reach(target) {
    await target.and(page.locator(":not([aria-disabled])")).waitFor();
    for (let presses = 0; !(await hasFocus(target)); presses++) {
      assert.ok(presses < 400, `Tab never reaches ${target}`);
      await page.keyboard.press("Tab");
    }
  }
  const use = (target) =>
    WIDTH > 700 ? target.click() : reach(target).then(() => page.keyboard.press("Enter"));
  const find = (role, name, within = page) => within.getByRole(role, { name, exact: true }).first();

  /** Nothing serious for accessibility in light or dark, and nothing wider than the page. */
  async function check(name) {
    await page.evaluate(`window.axe || (() => {${axe.source}})(); 0`);
    for (const colorScheme of ["dark", "light"]) {
      await page.emulateMedia({ colorScheme });
      const { violations, passes } = await page.evaluate(() =>
        window.axe.run({ preload: false, resultTypes: ["violations"] }),
      );
      const serious = violations.filter(({ impact }) => ["serious", "critical"].includes(impact));
      assert.deepEqual(
        [
          passes.length > 10,
          serious.map(({ id, nodes }) => `${name}, ${colorScheme}: ${id} ${nodes[0].html}`),
        ],
        [true, []],
      );
      if (process.env.SHOTS)
        await page.screenshot({ path: join(process.env.SHOTS, `${name}-${WIDTH}-${colorScheme}.png`) });
    }
    assert.deepEqual(
      await page.evaluate(() => [document.documentElement.scrollWidth <= innerWidth, document.images.length]),
      [true, 0],
      name,
    );
  }

  return {
    ...place,
    ...started,
    project,
    page,
    use,
    reach,
    find,
    hasFocus,
    check,
    press: (name) => use(find("button", name)),
    follow: (name) => use(find("link", name)),
    agree: (verb) => use(find("button", verb, page.getByRole("dialog"))),
    sees: (text) => page.getByText(text).first().waitFor(),
    lacks: (text) => page.getByText(text).first().waitFor({ state: "hidden" }),
    go: (hash) => page.evaluate((hash) => location.assign(hash), hash),
    /** Resolves to its output, whatever its status. */
    sh: (line, env = {}) =>
      new Promise((resolve) =>
        execFile(
          "sh",
          ["-c", line],
          { cwd: project, env: { ...process.env, ...place.env, HOSTILE, ...env } },
          (_, out) => resolve(out),
        ),
      ),
  };
}
