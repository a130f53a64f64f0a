// Usage: console.mjs HOLDPEN. It times each view of the sandbox `long`, from its address to its contents, in a new page.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { chromium } from "../sdk/typescript/node_modules/playwright-core/index.mjs";

const holdpen = process.argv[2];
const { id } = JSON.parse(execFileSync(holdpen, ["info", "long", "--json"]));
const server = spawn(holdpen, ["console"], { stdio: ["ignore", "pipe", "inherit"] });
const [url] = await once(createInterface(server.stdout), "line");
const browser = await chromium.launch({ executablePath: "/usr/bin/chromium" });
const median = (times) => times.sort((a, b) => a - b)[times.length >> 1];

async function open(hash, words) {
  const page = await browser.newPage();
  await page.goto(`${url}#/${hash}`);
  const shown = await page.waitForFunction(
    (words) => document.body.textContent.includes(words) && performance.now(),
    words,
    { polling: 10 },
  );
  const time = await shown.jsonValue();
  await page.close();
  return time;
}

try {
  const views = [
    ["the list", "", "refusals"],
    ["its report", id, "Files changed (5,000)"],
    ["its review", `${id}/review`, "+new"],
    ["its log", `${id}/log`, " entries"],
  ];
  const times = views.map(() => []);
  for (let round = 0; round < 7; round++) {
    for (const [index, [, hash, words]] of views.entries()) times[index].push(await open(hash, words));
  }
  for (const [index, [name]] of views.entries()) {
    console.log(
      `  ${name}: ${median(times[index]).toFixed(0)} ms, ${(median(times[index]) / median(times[0])).toFixed(1)}x the list`,
    );
  }
} finally {
  await browser.close();
  server.kill();
}
