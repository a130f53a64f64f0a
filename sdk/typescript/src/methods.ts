/** The methods and notifications of `holdpen serve`. */

import type {
  Activity,
  Applied,
  Archive,
  Cell,
  Cleaned,
  CommandInfo,
  CreateParams,
  Difference,
  Entry,
  ExecuteOptions,
  FileInfo,
  FileStat,
  Housekeeping,
  Outcome,
  Permission,
  PermissionRequest,
  Permissions,
  PermissionType,
  Question,
  Quota,
  Report,
  Result,
  Running,
  SavedSnapshot,
  Session,
  Snapshot,
  SpawnOptions,
  Streams,
  Summary,
  TerminalSize,
  Undone,
  UsageHistory,
  Verdict,
  Workspace,
} from "./types.js";

type Success = { success: boolean };
type Command<Options> = Session & { command: string; args?: string[]; options?: Options };
type At = Session & { path: string };
type Stream = Session & { streamId: string };
type Opened = { streamId: string };
type Piece = { content: string; end: number; skipped: number };
type Numbered = Session & { commandId: number };
type File = Session & { path: string; encoding?: "utf8" | "base64" };
type Rules = Session & { permissions?: Permissions; profiles?: string[] };
export type AuditQuery = {
  limit?: number;
  actions?: string[];
  denied?: boolean;
  since?: string;
  search?: string;
  after?: number;
  before?: number;
};

/** Each method with its params and its result. */
export interface Methods {
  "sandbox:create": [CreateParams, Workspace];
  "sandbox:destroy": [Session & { force?: boolean }, Success & { freedSpace: string; freedBytes: number }];
  "sandbox:list": [{ all?: boolean; labels?: Record<string, string> } | undefined, Workspace[]];
  "sandbox:info": [Session, Workspace | null];
  "sandbox:readFile": [File, { content: string }];
  "sandbox:writeFile": [File & { content: string }, Success];
  "sandbox:readDir": [Session & { path: string }, { files: FileInfo[] }];
  "sandbox:execute": [Command<ExecuteOptions>, Result];
  "sandbox:checkPermission": [Question, Verdict & { requestId?: string }];
  "sandbox:requestPermission": [
    Question & { reason?: string; wait?: boolean },
    Permission | PermissionRequest,
  ];
  "sandbox:getPendingPermissions": [Partial<Session> | undefined, PermissionRequest[]];
  "sandbox:approvePermission": [{ requestId: string; once?: boolean }, Success];
  "sandbox:denyPermission": [{ requestId: string; reason?: string }, Success];
  "sandbox:cleanup": [{ all?: boolean } | undefined, Cleaned];
  "sandbox:status": [
    undefined,
    {
      available: boolean;
      type: string;
      platform: string;
      activeWorkspaces: number;
      totalMemory: string;
      diskUsage: string;
      owner: string;
    },
  ];
  "sandbox:stop": [Session, Workspace];
  "sandbox:snapshot": [Session & { name?: string }, Snapshot];
  "sandbox:snapshots": [Session, SavedSnapshot[]];
  "sandbox:deleteSnapshot": [Session & { name: string }, Success];
  "sandbox:diff": [
    Session & { paths?: string[]; patch?: boolean; to?: string; fork?: boolean },
    Difference[],
  ];
  "sandbox:undo": [Session & { paths?: string[]; force?: boolean; redo?: boolean; to?: string }, Undone];
  "sandbox:fork": [Session & { newSessionId: string; temporary?: boolean }, Workspace];
  "sandbox:apply": [Session & { paths?: string[] }, Applied];
  "sandbox:resume": [Session, Workspace];
  "sandbox:allow": [Rules, Workspace];
  "sandbox:revoke": [Rules, Workspace];
  "sandbox:quota": [
    Session & { quota?: Quota; reset?: boolean },
    Pick<Workspace, "id" | "quota" | "resourceUsage">,
  ];
  "sandbox:copy": [
    Session & { direction: "in" | "out"; path: string; hostPath: string },
    Success & { skipped: string[] },
  ];
  "sandbox:spawn": [Command<ExecuteOptions & SpawnOptions>, Running];
  "sandbox:ps": [Session, CommandInfo[]];
  "sandbox:logs": [Numbered, Streams];
  "sandbox:wait": [Numbered & { timeout?: number }, Result];
  "sandbox:kill": [Numbered & { signal?: number | string }, Success];
  "sandbox:cancel": [Session & { executionId: string }, Success];
  "sandbox:readOutput": [
    Numbered & { stdoutOffset?: number; stderrOffset?: number; wait?: number },
    { stdout: Piece; stderr: Piece; done: boolean },
  ];
  "sandbox:writeInput": [Numbered & { content?: string; close?: boolean }, Success];
  "sandbox:resize": [Numbered & TerminalSize, Success];
  "sandbox:runCode": [Session & { code: string; timeout?: number; executionId?: string }, Cell];
  "sandbox:interrupt": [Session, Success];
  "sandbox:restartKernel": [Session, Success];
  "sandbox:update": [Session & Housekeeping, Workspace];
  "sandbox:publish": [Session & { port: number }, Workspace["ports"][number]];
  "sandbox:stat": [At, FileStat];
  "sandbox:exists": [At, { exists: boolean }];
  "sandbox:mkdir": [At, { created: boolean }];
  "sandbox:remove": [At & { recursive?: boolean }, Success];
  "sandbox:rename": [At & { newPath: string }, Success];
  "sandbox:listFiles": [At & { depth?: number }, { files: FileStat[] }];
  "sandbox:upload": [At & { archive?: Archive; mode?: number }, Opened];
  "sandbox:download": [At & { archive?: Archive }, Opened];
  "sandbox:watch": [At & { recursive?: boolean }, Opened];
  "sandbox:exportAudit": [Session, Opened];
  "sandbox:readStream": [Stream & { wait?: number }, { content: string; done: boolean }];
  "sandbox:writeStream": [Stream & { content?: string; done?: boolean }, Success];
  "sandbox:closeStream": [Stream, Success];
  "sandbox:why": [Session & { type: PermissionType | "system:call"; target: string }, Verdict];
  "sandbox:report": [Session, Activity];
  "sandbox:monitor": [Session, Report];
  "sandbox:audit": [Session & AuditQuery, Entry[]];
  "sandbox:countAudit": [Session & AuditQuery, { count: number }];
  "sandbox:overview": [{ search?: string } | undefined, { sandboxes: Summary[]; total: number }];
  "sandbox:summary": [Session, Summary];
  "sandbox:usage": [Session, UsageHistory];
  "sandbox:verifyAudit": [
    Session,
    { ok: boolean; entries: number; firstBad?: { sequence: number; reason: string } },
  ];
  "sandbox:pruneAudit": [Session & { keep: number }, { pruned: number }];
  "sandbox:auditKey": [undefined, { publicKey: string }];
  "sandbox:profiles": [undefined, { name: string; description: string; hosts: string[] }[]];
  "sandbox:doctor": [
    undefined,
    { ok: boolean; checks: { name: string; ok: boolean; detail: string; fix?: string }[] },
  ];
  "sandbox:subscribe": [{ events?: (keyof Events)[] } | undefined, Success];
  "sandbox:unsubscribe": [undefined, Success];
}

export interface Events {
  "workspace:created": Workspace;
  "workspace:destroyed": Workspace;
  "permission:requested": PermissionRequest;
  "permission:approved": PermissionRequest;
  "permission:denied": PermissionRequest;
  "execute:start": Running;
  "execute:output": Running & { stream: "stdout" | "stderr"; data: string };
  "execute:complete": Running & Outcome;
  "cleanup:complete": Cleaned;
  "monitor:alert": Session & { sandboxId: string; type: string; [detail: string]: unknown };
}

/** What a handle needs of its client. */
export interface Caller {
  invoke<M extends keyof Methods>(method: M, ...params: Params<M>): Promise<Methods[M][1]>;
}

export type Params<M extends keyof Methods> = undefined extends Methods[M][0]
  ? [Methods[M][0]?]
  : [Methods[M][0]];
