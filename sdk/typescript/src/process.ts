import { StringDecoder } from "node:string_decoder";
import type { Caller } from "./methods.js";
import { pieces } from "./streams.js";
import type { Result, TerminalSize } from "./types.js";

/** A piece of a process's output. With a terminal, all is `stdout`. */
export interface Output {
  stream: "stdout" | "stderr";
  text: string;
  data: Buffer;
  /** The offset from which to read on. */
  end: number;
  /** How many bytes before these are no longer kept. */
  skipped: number;
}

/** A command that runs in the background, and outlives its client. */
export class Process {
  /** `sandbox.process(id)` gives this handle again, to any client. */
  readonly id: number;
  readonly #client: Caller;
  readonly #ids: { sessionId: string; commandId: number };
  #writing: Promise<unknown> = Promise.resolve();

  constructor(client: Caller, sessionId: string, id: number) {
    this.id = id;
    this.#client = client;
    this.#ids = { sessionId, commandId: id };
  }

  /** All that it writes from these offsets on, until it ends. Without `follow`, only what is there. */
  async *output({ stdoutOffset = 0, stderrOffset = 0, follow = true } = {}): AsyncGenerator<Output> {
    const offsets = { stdoutOffset, stderrOffset };
    // A character may be split between two pieces.
    const decoders = { stdout: new StringDecoder(), stderr: new StringDecoder() };
    for (let isDone = false; !isDone; ) {
      const reply = await this.#client.invoke("sandbox:readOutput", {
        ...this.#ids,
        ...offsets,
        wait: follow ? undefined : 0,
      });
      isDone = reply.done || !(follow || reply.stdout.content || reply.stderr.content);
      for (const stream of ["stdout", "stderr"] as const) {
        const { content, end, skipped } = reply[stream];
        const data = Buffer.from(content, "base64");
        const text = isDone ? decoders[stream].end(data) : decoders[stream].write(data);
        offsets[`${stream}Offset`] = end;
        if (text || content) yield { stream, text, data, end, skipped };
      }
    }
  }

  /** It needs `stdin: true` or a terminal. */
  write(data: string | Uint8Array): Promise<void> {
    const bytes = Buffer.from(data);
    return this.#inTurn(async () => {
      for (const content of pieces(bytes))
        await this.#client.invoke("sandbox:writeInput", { ...this.#ids, content });
    });
  }

  /** A terminal gets Ctrl-D. */
  closeInput(): Promise<void> {
    return this.#inTurn(() => this.#client.invoke("sandbox:writeInput", { ...this.#ids, close: true }));
  }

  async resize({ rows, columns }: TerminalSize): Promise<void> {
    await this.#client.invoke("sandbox:resize", { ...this.#ids, rows, columns });
  }

  /** Ends it and all that it started, or only sends a signal such as `SIGINT` to its process group. */
  async kill(signal?: string | number): Promise<void> {
    await this.#client.invoke("sandbox:kill", { ...this.#ids, signal });
  }

  /** After `timeout` milliseconds it fails with `WAIT_TIMED_OUT`, and the command goes on. */
  wait({ timeout }: { timeout?: number } = {}): Promise<Result> {
    return this.#client.invoke("sandbox:wait", { ...this.#ids, timeout });
  }

  /** The server runs calls side by side, and a terminal's keys come without anyone awaiting them. */
  async #inTurn(send: () => Promise<unknown>): Promise<void> {
    this.#writing = this.#writing.then(send, send);
    await this.#writing;
  }
}
