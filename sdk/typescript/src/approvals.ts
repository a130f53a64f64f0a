import type { Holdpen } from "./client.js";
import type { PermissionRequest } from "./types.js";

/** `true` approves for the sandbox's life, and `"once"` for one command. Anything else, or a throw, denies. */
export type ApprovalCallback = (request: PermissionRequest) => boolean | "once" | Promise<boolean | "once">;

const REMEMBERED = 1024;

async function answer(
  client: Holdpen,
  request: PermissionRequest,
  callback: ApprovalCallback,
): Promise<void> {
  const requestId = request.id;
  let reason = "the app denied it";
  try {
    const verdict = await callback(request);
    if (verdict === true || verdict === "once") {
      await client.invoke("sandbox:approvePermission", { requestId, once: verdict === "once" });
      return;
    }
  } catch (error) {
    reason = `the approval callback failed: ${error}`;
  }
  // It may have been answered elsewhere, or have timed out.
  await client.invoke("sandbox:denyPermission", { requestId, reason }).catch(() => {});
}

/** Puts each pending and later request of a sandbox to the callback. Resolves to a way to stop. */
export async function attend(
  client: Holdpen,
  sandboxId: string,
  callback: ApprovalCallback,
): Promise<() => void> {
  // A request may be both among the pending ones and in a notification.
  const seen: string[] = [];
  const hear = (request: PermissionRequest): void => {
    if (request.sandboxId !== sandboxId || seen.includes(request.id)) return;
    if (seen.push(request.id) > REMEMBERED) seen.shift();
    void answer(client, request, callback);
  };
  const stop = await client.on("permission:requested", hear);
  (await client.invoke("sandbox:getPendingPermissions", { sessionId: sandboxId })).forEach(hear);
  return stop;
}
