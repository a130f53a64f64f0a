/** What is too long for one message. */

import { Readable } from "node:stream";
import { StringDecoder } from "node:string_decoder";
import type { Caller } from "./methods.js";
import type { FileEvent } from "./types.js";

const PIECE = 256 << 10;

export type Source = string | Uint8Array | AsyncIterable<Uint8Array | string>;
type Ids = { sessionId: string; streamId: string };

/** In base64. */
export function* pieces(bytes: Buffer): Generator<string> {
  for (let start = 0; start < bytes.length; start += PIECE)
    yield bytes.toString("base64", start, start + PIECE);
}

/** The server closes it anyway once the connection or the sandbox has gone. */
async function close(client: Caller, ids: Ids): Promise<void> {
  await client.invoke("sandbox:closeStream", ids).catch(() => {});
}

/** `open` waits for the first bytes, so that a source which cannot be read fails in its caller's hands. */
export async function send(
  client: Caller,
  open: () => Promise<Ids>,
  source: Source,
  signal?: AbortSignal,
): Promise<void> {
  let ids: Ids | undefined;
  try {
    for await (const chunk of source instanceof Uint8Array || typeof source === "string"
      ? [source]
      : source) {
      ids ??= await open();
      for (const content of pieces(Buffer.from(chunk))) {
        signal?.throwIfAborted();
        await client.invoke("sandbox:writeStream", { ...ids, content });
      }
    }
    ids ??= await open();
    signal?.throwIfAborted();
    await client.invoke("sandbox:writeStream", { ...ids, done: true });
  } catch (error) {
    if (ids) await close(client, ids);
    throw error;
  }
}

async function* read(client: Caller, ids: Ids, wait?: number): AsyncGenerator<Buffer> {
  for (;;) {
    const { content, done } = await client.invoke("sandbox:readStream", { ...ids, wait });
    if (done) return;
    yield Buffer.from(content, "base64");
  }
}

/** The first piece is fetched at once, so that a missing file fails here, and not in the stream. */
export async function receive(client: Caller, ids: Ids): Promise<Readable> {
  const rest = read(client, ids);
  const first = await rest.next();
  const all = async function* (): AsyncGenerator<Buffer> {
    if (!first.done) yield first.value;
    yield* rest;
  };
  return Readable.from(all(), { objectMode: false }).once("close", () => close(client, ids));
}

/** The changes in a folder, for `for await`. Leaving the loop closes it. */
export class Watch {
  readonly #client: Caller;
  readonly #ids: Ids;
  #isClosed = false;

  constructor(client: Caller, ids: Ids) {
    this.#client = client;
    this.#ids = ids;
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<FileEvent> {
    const decoder = new StringDecoder();
    let rest = "";
    try {
      for await (const piece of read(this.#client, this.#ids, 1000)) {
        const lines = (rest + decoder.write(piece)).split("\n");
        rest = lines.pop() ?? "";
        yield* lines.map((line) => JSON.parse(line));
      }
    } catch (error) {
      if (!this.#isClosed) throw error;
    } finally {
      await this.close();
    }
  }

  close(): Promise<void> {
    this.#isClosed = true;
    return close(this.#client, this.#ids);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
