export { type Address, Holdpen } from "./client.js";
export { CHANNELS, type IpcMain, registerIpc } from "./electron.js";
export { HoldpenError } from "./error.js";
export { type ApprovalCallback, type OutputCallback, Sandbox } from "./sandbox.js";
export type { StartOptions } from "./transports.js";
export type * from "./types.js";
