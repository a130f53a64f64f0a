/** A workspace as the `experimental_sandbox` of Vercel's AI SDK. It imports nothing of that package. */

import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { HoldpenError } from "./error.js";
import type { Process } from "./process.js";
import type { Sandbox } from "./sandbox.js";

interface At {
  path: string;
  abortSignal?: AbortSignal;
}

interface Command {
  command: string;
  workingDirectory?: string;
  env?: Record<string, string>;
  abortSignal?: AbortSignal;
}

interface Spawned {
  pid: number;
  stdout: ReadableStream<Uint8Array>;
  stderr: ReadableStream<Uint8Array>;
  wait(): Promise<{ exitCode: number }>;
  kill(): Promise<void>;
}

type Fed = Spawned & { stdin: WritableStream<Uint8Array> };

const TYPES = { file: "file", folder: "directory", link: "symlink", special: "other" } as const;

function orNull(error: unknown): null {
  if (error instanceof HoldpenError && error.code === "FILE_NOT_FOUND") return null;
  throw error;
}

function streamOf(process: Process, name: "stdout" | "stderr"): ReadableStream<Uint8Array> {
  const pieces = async function* (): AsyncGenerator<Buffer> {
    for await (const { stream, data, skipped } of process.output()) {
      if (stream === name && skipped)
        throw new HoldpenError("EXECUTION_FAILED", `${skipped} bytes of ${name} were lost; read it sooner`);
      if (stream === name) yield data;
    }
  };
  return toWeb(Readable.from(pieces(), { objectMode: false }));
}

const toWeb = (stream: Readable) => Readable.toWeb(stream) as ReadableStream<Uint8Array>;

export function sandboxSession(sandbox: Sandbox) {
  const bytesOf = ({ path }: At) => sandbox.download(path).then(buffer, orNull);
  const write = ({ path, content, abortSignal }: At & { content: Uint8Array | ReadableStream<Uint8Array> }) =>
    sandbox.upload(path, content as Uint8Array | AsyncIterable<Uint8Array>, { signal: abortSignal });

  function spawn(options: Command & { stdin: true }): Promise<Fed>;
  function spawn(options: Command & { stdin?: boolean }): Promise<Spawned>;
  async function spawn({
    command,
    workingDirectory: cwd,
    env,
    abortSignal: signal,
    stdin,
  }: Command & { stdin?: boolean }): Promise<Spawned> {
    const process = await sandbox.spawn(command, [], { shell: true, cwd, env, signal, stdin });
    const input = () =>
      new WritableStream<Uint8Array>({
        write: (bytes) => process.write(bytes),
        close: () => process.closeInput(),
      });
    return {
      pid: process.id,
      stdout: streamOf(process, "stdout"),
      stderr: streamOf(process, "stderr"),
      ...(stdin && { stdin: input() }),
      async wait() {
        const { exitCode } = await process.wait();
        signal?.throwIfAborted();
        return { exitCode };
      },
      kill: () => process.kill(),
    };
  }

  return {
    description: `A Linux sandbox with no root. Work in ${sandbox.workspace.rootPath}, where relative paths start. Only allowed hosts can be reached.`,
    spawn,
    async run({ command, workingDirectory: cwd, env, abortSignal: signal }: Command) {
      const { exitCode, stdout, stderr, denials, timedOut, truncated, error } = await sandbox.run(command, {
        cwd,
        env,
        signal,
      });
      const refusals = exitCode
        ? denials.map(({ message, target, reason }) => `${message}: ${target} (${reason})`)
        : [];
      const notes = [
        ...refusals,
        timedOut && "it has timed out",
        truncated && "its output is cut short",
        error,
      ].filter(Boolean);
      return { exitCode, stdout, stderr: stderr + notes.map((note) => `holdpen: ${note}\n`).join("") };
    },
    readFile: ({ path }: At) => sandbox.download(path).then(toWeb, orNull),
    readBinaryFile: bytesOf,
    async readTextFile({
      encoding,
      startLine = 1,
      endLine,
      ...at
    }: At & { encoding?: string; startLine?: number; endLine?: number }) {
      const text = (await bytesOf(at))?.toString(encoding as BufferEncoding) ?? null;
      return (
        text
          ?.split("\n")
          .slice(startLine - 1, endLine)
          .join("\n") ?? null
      );
    },
    writeFile: write,
    writeBinaryFile: write,
    writeTextFile: ({ content, encoding, ...at }: At & { content: string; encoding?: string }) =>
      write({ ...at, content: Buffer.from(content, encoding as BufferEncoding) }),
    async stat({ path }: At) {
      const facts = await sandbox.stat(path).catch(orNull);
      const type = facts?.type === "link" ? facts.targetType : facts?.type;
      return facts && type ? { type: TYPES[type], size: facts.targetSize ?? facts.size } : null;
    },
    listDirectory: ({ path }: At) =>
      sandbox
        .listFiles(path)
        .then((all) => all.map(({ path, type }) => ({ name: path, type: TYPES[type] })), orNull),
    async deleteFile({ path }: At) {
      const facts = await sandbox.stat(path).catch(orNull);
      if (facts?.type === "folder") throw new HoldpenError("IS_A_DIRECTORY", `${path} is a folder`);
      return facts !== null && sandbox.remove(path).then(() => true);
    },
  };
}
