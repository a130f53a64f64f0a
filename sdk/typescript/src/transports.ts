/** The ways to a server. Each carries whole messages. */

import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { connect, type Socket } from "node:net";
import type { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { finished } from "node:stream/promises";
import { fileURLToPath } from "node:url";
import { unavailable } from "./error.js";

export interface Ear {
  /** `id` is that of the call, where the transport knows which one this answers. */
  hear(message: string, id?: number): void;
  lose(error: Error): void;
}

export interface Transport {
  send(message: string, id: number): void | Promise<void>;
  /** Whether it keeps this process alive. */
  hold(isBusy: boolean): void;
  close(): Promise<void>;
}

export interface StartOptions {
  /** By default `$HOLDPEN_BIN`, the package's own, or else `holdpen` on the `PATH`. */
  binary?: string;
  /** Whose sandboxes it makes and sees. By default `rpc`. */
  owner?: string;
  /** More flags for `holdpen serve`, such as `["--policy", "policy.toml"]`. */
  args?: string[];
  /** Added to the server's environment, such as `HOLDPEN_HOME`. */
  env?: Record<string, string>;
}

export interface Remote {
  url: string;
  token: string;
  /** The text of the certificate to trust, in PEM. */
  ca?: string | Buffer;
}

/** Not `readline`, which would also split at U+2028. */
function hearLines(stream: Readable, ear: Pick<Ear, "hear">): void {
  let start = "";
  stream.setEncoding("utf8").on("data", (chunk: string) => {
    const parts = chunk.split("\n");
    const rest = parts.pop() ?? "";
    for (const part of parts) {
      ear.hear(start + part);
      start = "";
    }
    start += rest;
  });
}

function findBinary(): string {
  // Electron can start no program that lies in its archive.
  const own = fileURLToPath(new URL("../bin/holdpen", import.meta.url)).replace(".asar/", ".asar.unpacked/");
  return existsSync(own) ? own : "holdpen";
}

export async function overStdio(options: StartOptions, ear: Ear): Promise<Transport> {
  const binary = options.binary ?? process.env.HOLDPEN_BIN ?? findBinary();
  const server = spawn(
    binary,
    ["serve", "--stdio", `--owner=${options.owner ?? "rpc"}`, ...(options.args ?? [])],
    {
      env: { ...process.env, ...options.env },
      stdio: ["pipe", "pipe", "inherit"],
    },
  );
  await once(server, "spawn").catch((cause: Error) => {
    throw unavailable(`cannot start ${binary}: ${cause.message}; install holdpen, or set HOLDPEN_BIN`);
  });
  const [input, output] = [server.stdin as Socket, server.stdout as Socket];
  const closed = once(server, "close").then(([status]) => {
    ear.lose(unavailable(`holdpen serve has ended with status ${status}; its standard error says why`));
  });
  input.on("error", () => {});
  hearLines(output, ear);
  return {
    send: (message) => void input.write(`${message}\n`),
    hold(isBusy) {
      for (const handle of [server, input, output]) isBusy ? handle.ref() : handle.unref();
    },
    async close() {
      input.destroy();
      output.destroy();
      await closed;
    },
  };
}

export async function overSocket(path: string, ear: Ear): Promise<Transport> {
  const socket = connect(path);
  await once(socket, "connect").catch((cause: Error) => {
    throw unavailable(`cannot connect: ${cause.message}; start \`holdpen serve --socket\``);
  });
  socket
    .on("error", () => {})
    .on("close", () => ear.lose(unavailable("the server has closed the connection")));
  hearLines(socket, ear);
  return {
    send: (message) => void socket.write(`${message}\n`),
    hold: (isBusy) => void (isBusy ? socket.ref() : socket.unref()),
    close: async () => void socket.destroy(),
  };
}

export async function overWebSocket({ url, token, ca }: Remote, ear: Ear): Promise<Transport> {
  const { WebSocket } = await import("ws");
  const socket = new WebSocket(url, { headers: { authorization: `Bearer ${token}` }, maxPayload: 0, ca });
  await once(socket, "open").catch((cause: Error) => {
    throw unavailable(`cannot connect to ${url}: ${cause.message}; check the address, the token and \`ca\``);
  });
  socket.on("message", (message) => ear.hear(message.toString()));
  socket
    .on("error", () => {})
    .on("close", () => ear.lose(unavailable("the server has closed the connection")));
  return { send: (message) => socket.send(message), hold() {}, close: async () => socket.close() };
}

/** Not `fetch`, which gives up on a reply after five minutes. */
export function overHttp({ url, token, ca }: Remote, ear: Ear): Transport {
  const headers = { authorization: `Bearer ${token}`, accept: "application/x-ndjson" };
  const { request } = url.startsWith("https") ? https : http;
  return {
    async send(message, id) {
      const [response] = await once(request(url, { method: "POST", headers, ca }).end(message), "response");
      // A refusal is one message, with no line's end.
      if (response.statusCode !== 200) return ear.hear(await text(response), id);
      hearLines(response, { hear: (line) => ear.hear(line, id) });
      await finished(response);
      // This is of no effect once the reply has come.
      throw new Error("the server has ended its answer early");
    },
    hold() {},
    async close() {},
  };
}
