/** The shapes of `holdpen serve`. `holdpen serve --schema` gives every field. */

export type PermissionType =
  | "file:read"
  | "file:write"
  | "file:delete"
  | "command:execute"
  | "network:access"
  | "network:download"
  | "network:request"
  | "package:install:npm"
  | "package:install:python"
  | "package:install:system";

export interface Permissions {
  fileSystem?: { read?: string[]; write?: string[]; denied?: string[]; unprotected?: string[] };
  network?: {
    allowed?: string[];
    denied?: string[];
    hosts?: string[];
    publish?: string[];
    sockets?: string[];
    /** Such as `GET|HEAD api.example.com/v1/**`. */
    allowedHttp?: string[];
    deniedHttp?: string[];
    foreignKeys?: string[];
  };
  systemCalls?: { allowed?: string[]; denied?: string[] };
  env?: string[];
  /** Each is `NAME@HOST`. Inside, that variable holds a placeholder. */
  secrets?: string[];
  /** By name. The server keeps them in memory alone. */
  secretValues?: Record<string, string>;
  /** Each is `NAME=FILE`. */
  secretFiles?: string[];
  /** Each is `NAME=LINE`. */
  secretCommands?: string[];
  hideLogin?: boolean;
  sshAgent?: boolean;
  gpu?: boolean;
  devices?: string[];
  ask?: boolean | PermissionType[];
  /** A refused program is told why, on its own standard error. */
  explain?: boolean;
  audit?: "full" | "changes" | "off";
  monitor?: "suspend" | "alert" | "off";
  /** `alert`, `suspend`, `halfLife`, or a pattern. `null` turns one off. */
  thresholds?: Record<string, number | string | null>;
}

type QuotaKey = "cpuTime" | "cpu" | "memory" | "storage" | "bandwidth" | "network" | "processes" | "audit";
/** Bytes, milliseconds or counts, or text such as `2g`. `null` lifts a limit. */
export type Quota = Partial<Record<QuotaKey, number | string | null>>;

export interface Usage {
  cpuTime: number;
  memory: number;
  peakMemory: number;
  storage: number;
  peakStorage: number;
  processes: number;
  peakProcesses: number;
  network: number;
  bytesSent: number;
  bytesReceived: number;
}

export interface CreateParams extends Housekeeping {
  sessionId: string;
  platform?: "darwin" | "win32" | "linux";
  /** The backend: `native`, `docker`, `kubernetes`, `firejail`, `wsl` or `none`. */
  sandboxType?: string;
  isolation?: "auto" | "namespaces" | "landlock";
  image?: string;
  distribution?: string;
  namespace?: string;
  storageClass?: string;
  runtimeClassName?: string;
  memoryLimit?: string;
  diskQuota?: string;
  permissions?: Permissions;
  quota?: Quota;
  profiles?: string[];
  ask?: boolean | PermissionType[];
  askTimeout?: number;
  strict?: boolean;
  /** Destroy it when this client ends, however that happens. */
  temporary?: boolean;
  /** Start as a fork of this workspace. */
  from?: string;
  /** The workspace is also `~` and `/home/user`, as in a hosted sandbox. */
  homeIsWorkspace?: boolean;
}

export interface Housekeeping {
  labels?: Record<string, string>;
  /** Stop its commands when nobody has used it for so many milliseconds. Its files stay. */
  idleTimeout?: number;
  /** Destroy it after so many milliseconds. */
  lifetime?: number;
}

export interface Workspace {
  id: string;
  sessionId: string;
  status: "active" | "suspended" | "destroyed";
  sandboxType: string;
  containerId?: string;
  /** From `allow` and `revoke`: what of the change a running command does not get. */
  warnings?: string[];
  rootPath: string;
  projectsPath: string;
  nodeModulesPath: string;
  pythonEnvPath: string;
  binPath: string;
  /** Null under the backend `none`. */
  permissions: Permissions | null;
  quota: Record<QuotaKey, number | null>;
  resourceUsage: Usage;
  ports: { port: number; hostPort: number; url: string }[];
  createdAt: string;
  lastAccessedAt: string;
  labels: Record<string, string>;
  expiresAt?: string;
}

export interface Summary extends Workspace {
  command: CommandInfo | null;
  /** Why holdpen ended that command. */
  endedBy: string | null;
  isBusy: boolean;
  refusals: number;
  quotasHit: string[];
  /** It is a fork whose copy is still there. */
  hasCopy: boolean;
  canRedo: boolean;
}

export interface UsageHistory {
  samples: (Pick<Usage, "cpuTime" | "memory" | "storage" | "processes" | "network"> & {
    timestamp: string;
  })[];
  notices: (Pick<Entry, "sequence" | "timestamp" | "action" | "target"> & { message: string | null })[];
}

export interface ExecuteOptions {
  cwd?: string;
  env?: Record<string, string>;
  /** In milliseconds; 0 is no limit. */
  timeout?: number;
  stdio?: "pipe" | "inherit";
  input?: string;
  /** For an `input` that is not text. */
  inputEncoding?: "utf8" | "base64";
  executionId?: string;
  /** The `executionId` is only for `sandbox:cancel`, and brings no notifications. */
  quiet?: boolean;
  /** The command is a line for `/bin/sh`. */
  shell?: boolean;
}

export interface TerminalSize {
  rows: number;
  columns: number;
}

export interface SpawnOptions extends Pick<ExecuteOptions, "cwd" | "env" | "timeout" | "shell"> {
  /** Its input stays open. */
  stdin?: boolean;
  terminal?: TerminalSize;
}

export interface CommandInfo {
  commandId: number;
  command: string;
  status: string;
  detached: boolean;
  exitCode: number | null;
}

export interface Cell extends Streams {
  /** What it displayed, and its value. Each is by media type, with images in base64. */
  results: Record<string, unknown>[];
  error?: { name: string; value: string; traceback: string };
  executionCount: number | null;
  /** The kernel was started for this cell, so no earlier variable exists. */
  isNewKernel: boolean;
  timedOut: boolean;
}

export interface Outcome {
  sandboxId: string;
  commandId: number;
  exitCode: number;
  timedOut: boolean;
  duration: number;
  resourceUsage: Usage;
  isolation: string;
  guardrails: string[];
  warnings: string[];
  alerts: string[];
  denials: { type: string; target: string; message: string; reason: string; hint: string }[];
  /** Why holdpen ended it. */
  error?: string;
}

/** What a sandbox did. */
export interface Activity {
  commands: {
    command: string;
    commandId: number;
    isInner: boolean;
    exitCode: number | null;
    count: number;
  }[];
  changes: {
    path: string;
    change: "added" | "modified" | "deleted" | "written";
    isRef?: boolean;
    commits?: { id: string; subject: string }[];
  }[];
  hosts: { host: string; connections: number; bytesSent: number; bytesReceived: number }[];
  refusals: (Outcome["denials"][number] & { count: number })[];
  alerts: { type: string; message: string }[];
  /** Why a list is not whole. */
  warnings?: string[];
}

export interface Streams {
  stdout: string;
  stderr: string;
  truncated: boolean;
}

export interface Result extends Outcome, Streams {
  /** Its `cwd`, if that was missing and has been made. */
  createdCwd?: string;
}

export type Archive = "tar" | "tar.gz";

export interface FileStat {
  path: string;
  type: "file" | "folder" | "link" | "special";
  size: number;
  mode: number;
  modifiedAt: string;
  /** What a link leads to. */
  target?: string;
  targetSize?: number;
  targetType?: "file" | "folder" | "special";
  /** It belongs to the user that commands run as. */
  isOwn: boolean;
  /** Why a listing lacks this folder's entries. */
  error?: string;
}

export interface FileEvent {
  /** After `overflow`, events were lost, so list the folder again. */
  type: "created" | "modified" | "removed" | "overflow";
  path: string;
  isDirectory: boolean;
}

export interface FileInfo {
  name: string;
  isDirectory: boolean;
  size: number;
  modifiedAt: string;
}

export interface Session {
  sessionId: string;
}

export interface Question extends Session {
  type: PermissionType;
  target: string;
}

export interface PermissionRequest extends Question {
  id: string;
  sandboxId: string;
  reason?: string;
  requestedAt: string;
  status: "pending" | "approved" | "denied";
}

export interface Permission extends Question {
  id: string;
  approvedBy: "system" | "user" | "policy";
  timestamp: string;
}

export interface Entry {
  id: number;
  sandboxId: string;
  sequence: number;
  action: string;
  target: string;
  result: "allowed" | "denied";
  details: Record<string, unknown>;
  timestamp: string;
}

export interface Verdict {
  allowed: boolean;
  reason: string;
  hint?: string;
}

export interface Cleaned {
  deletedCount: number;
  freedSpace: string;
  freedBytes: number;
  errors: string[];
}

export interface Running extends Session {
  sandboxId: string;
  commandId: number;
  executionId?: string;
}

type Level = "low" | "medium" | "high" | "critical";

export interface Evidence {
  entryId?: number;
  sequence: number;
  action: string;
  target: string;
  program: string;
  timestamp: string;
}

export interface Report {
  riskScore: number;
  riskLevel: Level;
  peakScore: number;
  totalEvents: number;
  patterns: {
    type: string;
    summary: string;
    count: number;
    severity: Level;
    score: number;
    lastSeenAt: string;
    evidence: Evidence[];
  }[];
  anomalies: (Evidence & { type: string })[];
}

export interface Snapshot {
  name?: string;
  takenAt: string;
  roots: string[];
  files: number;
  bytes: number;
  newBytes: number;
  leftOut: string[];
}

export interface SavedSnapshot extends Pick<Snapshot, "takenAt" | "roots" | "files" | "bytes"> {
  name: string | null;
  /** `diff` and `undo` use it unless another is named. */
  isCurrent: boolean;
}

export interface Difference {
  path: string;
  change: "added" | "modified" | "deleted";
  type: "file" | "folder" | "link" | "special" | "unreadable" | "ref";
  /** Someone other than the sandbox has changed it, alone or as well. */
  byUser: boolean;
  /** It lies in an agent's own folder, which `undo` leaves unless it is named. */
  isAside?: boolean;
  renamedFrom?: string;
  modes?: [string, string];
  target?: string;
  patch?: string;
  /** The name of a git ref, with the commits that it has gained and lost. */
  ref?: string;
  commits?: { id: string; subject: string }[];
  droppedCommits?: { id: string; subject: string }[];
}

export interface MovedRef {
  name: string;
  from: string | null;
  to: string | null;
}

export interface Undone {
  restored: string[];
  refs: MovedRef[];
  kept: { path: string; reason: string }[];
  warnings: string[];
}

export interface Applied extends Omit<Undone, "restored"> {
  applied: string[];
  merged: string[];
  conflicts: { path: string; reason: string }[];
}
