import { randomUUID } from "node:crypto";
import type { Readable } from "node:stream";
import { type ApprovalCallback, attend } from "./approvals.js";
import type { Holdpen } from "./client.js";
import { type Following, follow } from "./following.js";
import type { AuditQuery, Methods, Params } from "./methods.js";
import { Process } from "./process.js";
import { receive, type Source, send, Watch } from "./streams.js";
import type {
  Activity,
  Applied,
  Archive,
  Cell,
  CommandInfo,
  Difference,
  Entry,
  ExecuteOptions,
  FileInfo,
  FileStat,
  Housekeeping,
  Permissions,
  PermissionType,
  Quota,
  Report,
  Result,
  SavedSnapshot,
  Snapshot,
  SpawnOptions,
  Undone,
  Verdict,
  Workspace,
} from "./types.js";

type Own<M extends keyof Methods> = Omit<NonNullable<Methods[M][0]>, "sessionId">;
type Reply<M extends keyof Methods> = Promise<Methods[M][1]>;

/** One workspace. A path is absolute, or starts at `workspace.rootPath` or `~`. Times are in milliseconds. */
export class Sandbox {
  readonly workspace: Workspace;
  readonly #client: Holdpen;
  readonly #id: string;
  #lastCell: Promise<unknown> = Promise.resolve();
  #stopApproving: (() => void) | undefined;

  constructor(client: Holdpen, workspace: Workspace) {
    this.workspace = workspace;
    this.#client = client;
    this.#id = workspace.id;
  }

  /** No shell is used. A command that fails or times out is a result, not an error. */
  execute(
    command: string,
    args: string[] = [],
    { onOutput, signal, ...options }: ExecuteOptions & Following = {},
  ): Promise<Result> {
    const quiet = !onOutput && options.executionId === undefined;
    return follow(
      this.#client,
      this.#id,
      { onOutput, signal, executionId: options.executionId },
      (executionId) =>
        this.#call("sandbox:execute", { command, args, options: { quiet, ...options, executionId } }),
    );
  }

  /** As `execute`, for a shell line. */
  run(line: string, options: ExecuteOptions & Following = {}): Promise<Result> {
    return this.execute(line, [], { ...options, shell: true });
  }

  /** Starts a command that outlives this client. Aborting `signal` ends it. */
  async spawn(
    command: string,
    args: string[] = [],
    { signal, ...options }: SpawnOptions & Pick<Following, "signal"> = {},
  ): Promise<Process> {
    signal?.throwIfAborted();
    const process = this.process((await this.#call("sandbox:spawn", { command, args, options })).commandId);
    const end = (): Promise<void> => process.kill().catch(() => {});
    if (signal?.aborted) await end();
    signal?.addEventListener("abort", end, { once: true });
    return process;
  }

  /** A command that was spawned earlier, by any client. */
  process(id: number): Process {
    return new Process(this.#client, this.#id, id);
  }

  /** Its commands, running or ended. */
  processes(): Promise<CommandInfo[]> {
    return this.#call("sandbox:ps", {});
  }

  /** Runs a Python cell. Its exception is in the result's `error`. Cancelling interrupts it, and keeps the variables. */
  runCode(code: string, { timeout, ...following }: { timeout?: number } & Following = {}): Promise<Cell> {
    // The server runs calls side by side, and cells that are sent together must keep their order.
    const run = () =>
      follow(this.#client, this.#id, following, (executionId) =>
        this.#call("sandbox:runCode", { code, timeout, executionId }),
      );
    const cell = this.#lastCell.then(run, run);
    this.#lastCell = cell;
    return cell;
  }

  /** Every cell that runs or waits. */
  async interrupt(): Promise<void> {
    await this.#call("sandbox:interrupt", {});
  }

  /** Forgets the cells' variables. */
  async restartKernel(): Promise<void> {
    await this.#call("sandbox:restartKernel", {});
  }

  async readFile(path: string): Promise<string> {
    return (await this.#call("sandbox:readFile", { path })).content;
  }

  async readBytes(path: string): Promise<Buffer> {
    return Buffer.from(
      (await this.#call("sandbox:readFile", { path, encoding: "base64" })).content,
      "base64",
    );
  }

  async writeFile(path: string, data: string | Uint8Array): Promise<void> {
    await this.#call("sandbox:writeFile", {
      path,
      content: Buffer.from(data).toString("base64"),
      encoding: "base64",
    });
  }

  async readDir(path = "."): Promise<FileInfo[]> {
    return (await this.#call("sandbox:readDir", { path })).files;
  }

  /** A link is shown as itself. */
  stat(path: string): Promise<FileStat> {
    return this.#call("sandbox:stat", { path });
  }

  async exists(path: string): Promise<boolean> {
    return (await this.#call("sandbox:exists", { path })).exists;
  }

  /** With its parents. Resolves to whether it was missing. */
  async mkdir(path: string): Promise<boolean> {
    return (await this.#call("sandbox:mkdir", { path })).created;
  }

  async remove(path: string, options: { recursive?: boolean } = {}): Promise<void> {
    await this.#call("sandbox:remove", { ...options, path });
  }

  async rename(path: string, newPath: string): Promise<void> {
    await this.#call("sandbox:rename", { path, newPath });
  }

  /** A depth of 0 lists all. No link is followed. */
  async listFiles(path = ".", options: { depth?: number } = {}): Promise<FileStat[]> {
    return (await this.#call("sandbox:listFiles", { ...options, path })).files;
  }

  /** Of any size. The file is replaced only once all has come. An archive is unpacked into the folder. */
  upload(
    path: string,
    source: Source,
    { signal, ...options }: { archive?: Archive; mode?: number } & Pick<Following, "signal"> = {},
  ): Promise<void> {
    const open = async () => ({
      sessionId: this.#id,
      ...(await this.#call("sandbox:upload", { ...options, path })),
    });
    return send(this.#client, open, source, signal);
  }

  /** Of any size. A folder needs `archive`. */
  async download(path: string, options: { archive?: Archive } = {}): Promise<Readable> {
    return receive(this.#client, {
      sessionId: this.#id,
      ...(await this.#call("sandbox:download", { ...options, path })),
    });
  }

  /** Tells of every change from now until it is closed. */
  async watch(path = ".", options: { recursive?: boolean } = {}): Promise<Watch> {
    return new Watch(this.#client, {
      sessionId: this.#id,
      ...(await this.#call("sandbox:watch", { ...options, path })),
    });
  }

  /** Resolves to the URL at which the server's machine reaches this port of the sandbox. */
  async publish(port: number): Promise<string> {
    return (await this.#call("sandbox:publish", { port })).url;
  }

  /** As it is now. */
  async info(): Promise<Workspace> {
    return (await this.#client.open(this.#id)).workspace;
  }

  /** The labels replace its own. The lifetime counts from now, and 0 lifts a time. */
  update(changes: Housekeeping): Promise<Workspace> {
    return this.#call("sandbox:update", changes);
  }

  allow(permissions: Permissions, options: { profiles?: string[] } = {}): Promise<Workspace> {
    return this.#call("sandbox:allow", { ...options, permissions });
  }

  revoke(permissions: Permissions, options: { profiles?: string[] } = {}): Promise<Workspace> {
    return this.#call("sandbox:revoke", { ...options, permissions });
  }

  /** Commands get a placeholder in that variable, and the value goes to these hosts alone. They must be allowed. */
  setSecret(name: string, value: string, hosts: string[]): Promise<Workspace> {
    return this.allow({ secrets: hosts.map((host) => `${name}@${host}`), secretValues: { [name]: value } });
  }

  /** Whether the policy allows it. */
  why(type: PermissionType | "system:call", target: string): Promise<Verdict> {
    return this.#call("sandbox:why", { type, target });
  }

  /** Shows the limits and the usage, after setting those that are given. */
  quota(quota?: Quota, options: { reset?: boolean } = {}): Reply<"sandbox:quota"> {
    return this.#call("sandbox:quota", { ...options, quota });
  }

  snapshot(name?: string): Promise<Snapshot> {
    return this.#call("sandbox:snapshot", { name });
  }

  snapshots(): Promise<SavedSnapshot[]> {
    return this.#call("sandbox:snapshots", {});
  }

  async deleteSnapshot(name: string): Promise<void> {
    await this.#call("sandbox:deleteSnapshot", { name });
  }

  /** What has changed since a snapshot, or with `fork` since it was forked. */
  diff(options: Own<"sandbox:diff"> = {}): Promise<Difference[]> {
    return this.#call("sandbox:diff", options);
  }

  /** Goes back to a snapshot, by default the last. */
  undo(options: Own<"sandbox:undo"> = {}): Promise<Undone> {
    return this.#call("sandbox:undo", options);
  }

  /** A copy of its files and policy. Without a `sessionId` it is temporary. */
  async fork(sessionId?: string): Promise<Sandbox> {
    const params = { newSessionId: sessionId ?? randomUUID(), temporary: sessionId === undefined };
    return new Sandbox(this.#client, await this.#call("sandbox:fork", params));
  }

  /** Brings this fork's changes into the sandbox that it was forked from. */
  apply(options: Own<"sandbox:apply"> = {}): Promise<Applied> {
    return this.#call("sandbox:apply", options);
  }

  /** The last 1,000 entries, or as many as `limit` says. `after` and `before` take an entry's `sequence`. */
  audit(query: AuditQuery = {}): Promise<Entry[]> {
    return this.#call("sandbox:audit", query);
  }

  /** The whole log, as `holdpen audit verify --file` checks it. */
  async exportAudit(): Promise<Readable> {
    return receive(this.#client, { sessionId: this.#id, ...(await this.#call("sandbox:exportAudit", {})) });
  }

  verifyAudit(): Reply<"sandbox:verifyAudit"> {
    return this.#call("sandbox:verifyAudit", {});
  }

  /** What it has done. */
  report(): Promise<Activity> {
    return this.#call("sandbox:report", {});
  }

  monitor(): Promise<Report> {
    return this.#call("sandbox:monitor", {});
  }

  /** Lets a sandbox go on that the monitor has suspended. */
  resume(): Promise<Workspace> {
    return this.#call("sandbox:resume", {});
  }

  /** Answers each of its pending and later requests. It replaces an earlier callback. */
  async onApproval(callback: ApprovalCallback): Promise<void> {
    this.#stopApproving?.();
    this.#stopApproving = await attend(this.#client, this.#id, callback);
  }

  /** Ends its commands, and keeps its files. */
  stop(): Promise<Workspace> {
    return this.#call("sandbox:stop", {});
  }

  /** Even if a command still runs. Its log stays. */
  async destroy(): Promise<void> {
    this.#stopApproving?.();
    await this.#call("sandbox:destroy", { force: true });
  }

  #call<M extends keyof Methods>(method: M, params: Own<M>): Reply<M> {
    return this.#client.invoke(method, ...([{ ...params, sessionId: this.#id }] as Params<M>));
  }
}
