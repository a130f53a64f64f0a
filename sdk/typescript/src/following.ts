import { randomUUID } from "node:crypto";
import type { Holdpen } from "./client.js";

export type OutputCallback = (data: string, stream: "stdout" | "stderr") => void;

export interface Following {
  /** If it throws or rejects, that cancels the call, which fails with its error. */
  onOutput?: OutputCallback;
  /** Aborting it cancels the call, which fails with its reason. */
  signal?: AbortSignal;
}

/** Makes a call that has output, and that can be cancelled. It settles only once the server has ended the work. */
export async function follow<T>(
  client: Holdpen,
  sessionId: string,
  { onOutput, signal, executionId = randomUUID() }: Following & { executionId?: string },
  call: (executionId: string) => Promise<T>,
): Promise<T> {
  signal?.throwIfAborted();
  let failure: { error: unknown } | undefined;
  const cancel = (error: unknown): void => {
    if (!failure) client.invoke("sandbox:cancel", { sessionId, executionId }).catch(() => {});
    failure ??= { error };
  };
  const abort = (): void => cancel(signal?.reason);
  signal?.addEventListener("abort", abort);
  const stop = client.listen("execute:output", async (output) => {
    try {
      if (output.executionId === executionId && !failure) await onOutput?.(output.data, output.stream);
    } catch (error) {
      cancel(error);
    }
  });
  const [outcome] = await Promise.allSettled([call(executionId)]);
  stop();
  signal?.removeEventListener("abort", abort);
  if (failure) throw failure.error;
  if (outcome.status === "rejected") throw outcome.reason;
  return outcome.value;
}
