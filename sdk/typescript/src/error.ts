export class HoldpenError extends Error {
  /** Such as `PERMISSION_DENIED` or `WORKSPACE_NOT_FOUND`. */
  readonly code: string;

  constructor(code: string, message: string) {
    super(message);
    this.name = "HoldpenError";
    this.code = code;
  }
}

export function unavailable(message: string): HoldpenError {
  return new HoldpenError("SANDBOX_UNAVAILABLE", message);
}
