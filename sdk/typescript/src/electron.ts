import type { Holdpen } from "./client.js";
import { HoldpenError } from "./error.js";
import type { Methods } from "./methods.js";

export const CHANNELS: readonly (keyof Methods)[] = [
  "sandbox:create",
  "sandbox:destroy",
  "sandbox:list",
  "sandbox:info",
  "sandbox:readFile",
  "sandbox:writeFile",
  "sandbox:readDir",
  "sandbox:execute",
  "sandbox:checkPermission",
  "sandbox:requestPermission",
  "sandbox:getPendingPermissions",
  "sandbox:approvePermission",
  "sandbox:denyPermission",
  "sandbox:cleanup",
  "sandbox:status",
];

/** The part of Electron's `ipcMain` that is needed. */
export interface IpcMain {
  handle(channel: string, listener: (event: unknown, params: never) => Promise<unknown>): void;
  removeHandler(channel: string): void;
}

/**
 * Makes `window.api.invoke("sandbox:create", …)` work, and returns a way to undo that.
 * A page that has these channels can grant and approve anything, so give them only to your own pages.
 */
export function registerIpc(ipcMain: IpcMain, client: Holdpen, channels = CHANNELS): () => void {
  for (const channel of channels) {
    ipcMain.handle(channel, (_event, params) =>
      client.invoke(channel, params).catch((error: unknown) => {
        // Electron passes on only an error's message.
        throw error instanceof HoldpenError
          ? new HoldpenError(error.code, `${error.code}: ${error.message}`)
          : error;
      }),
    );
  }
  return () => {
    for (const channel of channels) ipcMain.removeHandler(channel);
  };
}
