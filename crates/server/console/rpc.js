// Calls the server.

const token = new URLSearchParams(location.search).get("token");

/** The server is down, paused, or takes another token. */
export class Unreachable extends Error {}

/** Each call is `[method, params]`. */
export async function callAll(calls, signal) {
  if (calls.length === 0) return [];
  const batch = calls.map(([name, params], id) => ({
    jsonrpc: "2.0",
    id,
    method: `sandbox:${name}`,
    params,
  }));
  const request = {
    method: "POST",
    headers: { authorization: `Bearer ${token}` },
    body: JSON.stringify(batch),
  };
  const lost = () => {
    throw new Unreachable("holdpen does not answer. If `holdpen console` has ended, start it again.");
  };
  const response = await fetch("/rpc", { ...request, signal }).catch(lost);
  if (response.status === 401) {
    throw new Unreachable("The console has been started again. Open the new address that it has printed.");
  }
  return [await response.json().catch(lost)].flat().map(({ result, error }) => {
    if (error) throw Object.assign(new Error(error.message), error.data);
    return result;
  });
}

export async function call(name, params, signal) {
  return (await callAll([[name, params]], signal))[0];
}
