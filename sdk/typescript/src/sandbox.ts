import { randomUUID } from "node:crypto";
import type { Holdpen } from "./client.js";
import type { ExecuteOptions, FileInfo, PermissionRequest, Result, Workspace } from "./types.js";

/** `true` approves for the sandbox's life, and `"once"` for one command. Anything else, or a throw, denies. */
export type ApprovalCallback = (request: PermissionRequest) => boolean | "once" | Promise<boolean | "once">;
export type OutputCallback = (data: string, stream: "stdout" | "stderr") => void;

/** One workspace. Paths are relative to `workspace.rootPath`. */
export class Sandbox {
  readonly workspace: Workspace;
  readonly #client: Holdpen;
  readonly #session: { sessionId: string };
  #stopApproving: (() => void) | undefined;

  constructor(client: Holdpen, workspace: Workspace) {
    this.workspace = workspace;
    this.#client = client;
    this.#session = { sessionId: workspace.id };
  }

  /** No shell is used. A command that fails or times out is a result, not an error. */
  async execute(
    command: string,
    args: string[] = [],
    { onOutput, ...options }: ExecuteOptions & { onOutput?: OutputCallback } = {},
  ): Promise<Result> {
    const executionId = options.executionId ?? (onOutput && randomUUID());
    const stop = this.#client.listen("execute:output", (output) => {
      if (output.executionId === executionId) onOutput?.(output.data, output.stream);
    });
    try {
      return await this.#client.invoke("sandbox:execute", {
        ...this.#session,
        command,
        args,
        options: { ...options, executionId },
      });
    } finally {
      stop();
    }
  }

  async readFile(path: string): Promise<string> {
    return (await this.#client.invoke("sandbox:readFile", { ...this.#session, path })).content;
  }

  async readBytes(path: string): Promise<Buffer> {
    const { content } = await this.#client.invoke("sandbox:readFile", {
      ...this.#session,
      path,
      encoding: "base64",
    });
    return Buffer.from(content, "base64");
  }

  async writeFile(path: string, data: string | Uint8Array): Promise<void> {
    const content = Buffer.from(data).toString("base64");
    await this.#client.invoke("sandbox:writeFile", { ...this.#session, path, content, encoding: "base64" });
  }

  async readDir(path = "."): Promise<FileInfo[]> {
    return (await this.#client.invoke("sandbox:readDir", { ...this.#session, path })).files;
  }

  /** Answers each of its later requests. It replaces an earlier callback. */
  async onApproval(callback: ApprovalCallback): Promise<void> {
    const answer = async (request: PermissionRequest): Promise<void> => {
      const requestId = request.id;
      let reason = "the app denied it";
      try {
        const verdict = await callback(request);
        if (verdict === true || verdict === "once") {
          await this.#client.invoke("sandbox:approvePermission", { requestId, once: verdict === "once" });
          return;
        }
      } catch (error) {
        reason = `the approval callback failed: ${error}`;
      }
      // It may have been answered elsewhere, or have timed out.
      await this.#client.invoke("sandbox:denyPermission", { requestId, reason }).catch(() => {});
    };
    this.#stopApproving?.();
    this.#stopApproving = await this.#client.on("permission:requested", (request) => {
      if (request.sandboxId === this.workspace.id) void answer(request);
    });
  }

  /** Even if a command still runs. Its log stays. */
  async destroy(): Promise<void> {
    this.#stopApproving?.();
    await this.#client.invoke("sandbox:destroy", { ...this.#session, force: true });
  }
}
