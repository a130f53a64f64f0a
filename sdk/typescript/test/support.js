import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout } from "node:timers/promises";
import { Holdpen } from "../dist/index.js";

/** A state folder of its own, and a folder outside every grant that holds the file `secret`. */
export function scene() {
  const outside = mkdtempSync(join(process.env.OUT, "scene-"));
  writeFileSync(join(outside, "secret"), "dummy secret");
  return { outside, env: { HOLDPEN_HOME: `${outside}-state`, HOLDPEN_TOKEN: "dummy-token" } };
}

export async function startServer(t, args, env) {
  const server = spawn("holdpen", args, {
    env: { ...process.env, ...env },
    stdio: ["ignore", "inherit", "pipe"],
  });
  t.after(() => server.kill() && once(server, "exit"));
  const [line] = await once(createInterface(server.stderr), "line");
  return line.match(/(http:|\/)\S+/)[0];
}

export async function connect(t, transport, { outside, env }) {
  let client;
  if (transport === "stdio") {
    client = await Holdpen.start({ env });
  } else if (transport === "socket") {
    client = await Holdpen.connect({
      socket: await startServer(t, ["serve", "--socket", `${outside}.sock`], env),
    });
  } else {
    const url = await startServer(t, ["serve", "--listen", "127.0.0.1:0"], env);
    client = await Holdpen.connect({ url: url.replace("http", transport), token: env.HOLDPEN_TOKEN });
  }
  t.after(() => client.close());
  return client;
}

export async function eventually(look) {
  for (let tries = 0; tries < 6000; tries++) {
    const found = await look();
    if (found) return found;
    await setTimeout(20);
  }
  throw new Error(`it never happened: ${look}`);
}
