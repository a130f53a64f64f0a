// A builder of web apps. Where this has fixed edits, yours would make those that a model writes.

import { setTimeout } from "node:timers/promises";
import { Holdpen } from "holdpen";

const cwd = "projects/app";
const message = `${cwd}/src/message.js`;
const client = await Holdpen.start();
const sandbox = await client.create();

await sandbox.run("npm create --yes vite@6 app -- --template vanilla", { cwd: "projects", timeout: 300_000 });
await sandbox.run("npm install", { cwd, timeout: 300_000 });
await sandbox.writeFile(`${cwd}/src/main.js`, 'import text from "./message.js"; document.body.append(text);');
await sandbox.writeFile(message, 'export default "First";');

const server = await sandbox.spawn("npm run dev -- --port 5173 --strictPort", [], { shell: true, cwd });
for await (const { text } of server.output()) if (text.includes("Local")) break;
const url = await sandbox.publish(5173);

/** Waits until the dev server has this word. */
async function preview(word: string): Promise<string> {
  for (let tries = 0; tries < 600; tries++) {
    if ((await (await fetch(`${url}/src/message.js`)).text()).includes(`"${word}"`)) return word;
    await setTimeout(100);
  }
  throw new Error(`the preview never showed ${word}`);
}
console.log("preview:", await preview("First"));
await sandbox.snapshot("working");

const changes = await sandbox.watch(`${cwd}/src`);
await sandbox.writeFile(message, 'export default "Second";');
for await (const { path } of changes) {
  console.log("watched:", path);
  break;
}
await preview("Second");

// A page would send its keys to `write`, and draw `output` with a terminal widget.
const terminal = await sandbox.spawn("sh", [], { cwd, terminal: { rows: 24, columns: 80 } });
await terminal.resize({ rows: 30, columns: 100 });
await terminal.write("echo terminal: $(stty size); exit\r");
for await (const { text } of terminal.output()) process.stdout.write(text);

await sandbox.undo({ to: "working" });
console.log("rolled back:", await preview("First"));

const attempts = await Promise.all(
  ['export default "Broken;', 'export default "Fixed";'].map(async (fix) => {
    const fork = await sandbox.fork();
    await fork.writeFile(message, fix);
    return { fork, builds: (await fork.run("npm run build", { cwd, timeout: 300_000 })).exitCode === 0 };
  }),
);
console.log(`builds: ${attempts.map(({ builds }) => builds)}`);
await attempts.find(({ builds }) => builds)?.fork.apply({ paths: [message] });
console.log("applied:", await preview("Fixed"));
await client.close();
