// Calls the server.

const token = new URLSearchParams(location.search).get("token");

/** Each call is `[method, params]`. */
export async function callAll(calls) {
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
  const response = await fetch("/rpc", request).catch(() => {
    throw new Error("holdpen does not answer. Start `holdpen console` again, and open its new address.");
  });
  return [await response.json()].flat().map(({ result, error }) => {
    if (error) throw new Error(error.message);
    return result;
  });
}

export async function call(name, params) {
  return (await callAll([[name, params]]))[0];
}
