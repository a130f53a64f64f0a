import { randomUUID } from "node:crypto";
import { EventEmitter } from "node:events";
import type { ApprovalCallback } from "./approvals.js";
import { HoldpenError, unavailable } from "./error.js";
import type { Events, Methods, Params } from "./methods.js";
import { Sandbox } from "./sandbox.js";
import {
  type Ear,
  overHttp,
  overSocket,
  overStdio,
  overWebSocket,
  type Remote,
  type StartOptions,
  type Transport,
} from "./transports.js";
import type { CreateParams, Workspace } from "./types.js";

const LONGEST_MESSAGE = 64 << 20;

export type Address = ({ socket: string } | Remote) & {
  /** The connection fails unless the server acts for this owner. */
  owner?: string;
};

/** A connection to `holdpen serve`. */
export class Holdpen {
  #transport: Transport | undefined;
  #failure: Error | undefined;
  #lastId = 0;
  readonly #waiting = new Map<number, { resolve(result: unknown): void; reject(error: Error): void }>();
  readonly #events = new EventEmitter().setMaxListeners(0);
  readonly #subscribed = new Set<keyof Events>();
  #subscribing: Promise<unknown> = Promise.resolve();

  private constructor() {}

  /** Starts a server of its own, which ends with this process. */
  static start(options: StartOptions = {}): Promise<Holdpen> {
    return Holdpen.#open((ear) => overStdio(options, ear));
  }

  /** Joins a running server. An `http:` or `https:` address carries no subscriptions; a `ws:` or `wss:` one does. */
  static async connect(address: Address): Promise<Holdpen> {
    const client = await Holdpen.#open((ear) => {
      if ("socket" in address) return overSocket(address.socket, ear);
      return (address.url.startsWith("ws") ? overWebSocket : overHttp)(address, ear);
    });
    const actual = address.owner && (await client.invoke("sandbox:status")).owner;
    if (actual === address.owner) return client;
    await client.close();
    throw new HoldpenError(
      "CONFIG_INVALID",
      `this connection acts for the owner ${actual}, and not for ${address.owner}; use a token from \`holdpen token create\`, or leave out \`owner\``,
    );
  }

  static async #open(open: (ear: Ear) => Transport | Promise<Transport>): Promise<Holdpen> {
    const client = new Holdpen();
    client.#transport = await open({
      hear: (message, id) => client.#hear(message, id),
      lose: (error) => client.#lose(error),
    });
    client.#transport.hold(false);
    return client;
  }

  /** Calls any method by its channel's name. */
  async invoke<M extends keyof Methods>(method: M, ...[params]: Params<M>): Promise<Methods[M][1]> {
    if (this.#failure) throw this.#failure;
    const id = ++this.#lastId;
    const message = JSON.stringify({ jsonrpc: "2.0", id, method, params });
    if (Buffer.byteLength(message) > LONGEST_MESSAGE) {
      throw new HoldpenError("CONFIG_INVALID", "the message is longer than 64 MiB; use upload");
    }
    this.#transport?.hold(true);
    try {
      return (await new Promise((resolve, reject) => {
        this.#waiting.set(id, { resolve, reject });
        this.#transport?.send(message, id)?.catch((cause: Error) => reject(unavailable(cause.message)));
      })) as Methods[M][1];
    } finally {
      this.#waiting.delete(id);
      this.#transport?.hold(this.#waiting.size > 0 || this.#failure !== undefined);
    }
  }

  /** Resolves, to a way to stop, once the server is sending them. */
  async on<E extends keyof Events>(event: E, listener: (params: Events[E]) => void): Promise<() => void> {
    const stop = this.listen(event, listener);
    this.#subscribed.add(event);
    // One at a time, or an earlier and shorter list could be the last to arrive.
    const subscribe = () => this.invoke("sandbox:subscribe", { events: [...this.#subscribed] });
    this.#subscribing = this.#subscribing.then(subscribe, subscribe);
    await this.#subscribing;
    return stop;
  }

  /** As `on`, for notifications that come without a subscription. */
  listen<E extends keyof Events>(event: E, listener: (params: Events[E]) => void): () => void {
    this.#events.on(event, listener);
    return () => void this.#events.off(event, listener);
  }

  /** Without a `sessionId` it is temporary. With `onApproval`, `ask` is on unless you set it. */
  async create(
    options: Partial<CreateParams> & { onApproval?: ApprovalCallback; env?: Record<string, string> } = {},
  ): Promise<Sandbox> {
    const { onApproval, env, ...params } = options;
    const variables = Object.entries(env ?? {}).map((pair) => pair.join("="));
    if (env)
      params.permissions = { ...params.permissions, env: [...(params.permissions?.env ?? []), ...variables] };
    const workspace = await this.invoke("sandbox:create", {
      ...params,
      sessionId: params.sessionId ?? randomUUID(),
      temporary: params.temporary ?? params.sessionId === undefined,
      ask: params.ask ?? params.permissions?.ask ?? onApproval !== undefined,
    });
    const sandbox = new Sandbox(this, workspace);
    if (onApproval) await sandbox.onApproval(onApproval);
    return sandbox;
  }

  /** The workspaces that have all of these labels. */
  list(labels?: Record<string, string>): Promise<Workspace[]> {
    return this.invoke("sandbox:list", { labels });
  }

  /** A workspace that exists already, by its name or its id. */
  async open(sessionId: string): Promise<Sandbox> {
    const workspace = await this.invoke("sandbox:info", { sessionId });
    if (!workspace) throw new HoldpenError("WORKSPACE_NOT_FOUND", `Sandbox not found: ${sessionId}`);
    return new Sandbox(this, workspace);
  }

  /** The server then destroys this client's temporary workspaces, and keeps the others. */
  async close(): Promise<void> {
    this.#lose(unavailable("this client is closed"));
    this.#transport?.hold(true);
    await this.#transport?.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #hear(text: string, callId?: number): void {
    const { id, method, params, result, error } = JSON.parse(text);
    const call = this.#waiting.get(id ?? callId);
    // Apart from this turn, so that a listener which throws loses no other message.
    if (method) queueMicrotask(() => this.#events.emit(method, params));
    else if (error) call?.reject(new HoldpenError(error.data.code, error.message));
    else call?.resolve(result);
  }

  #lose(error: Error): void {
    this.#failure ??= error;
    for (const call of this.#waiting.values()) call.reject(this.#failure);
  }
}
