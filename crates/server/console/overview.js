// The list of sandboxes.

import { element, moment, riskBadge, seconds, size, statusBadge, table, update } from "#elements";
import { call, callAll } from "#rpc";

const MOST_SHOWN = 50;
const ORDER = ["suspended", "active", "destroyed"];

function row(sandbox, report) {
  const { id, agentId, oneOff, origin, quota, resourceUsage: used, status } = sandbox;
  const against = (value, limit) => [
    size(value),
    limit !== null && element("span.faint", {}, ` of ${size(limit)}`),
  ];
  const name = [
    element("a", { href: `#/${id}` }, agentId),
    oneOff && element("span.faint", {}, ` in ${origin}`),
  ];
  const cells = [
    statusBadge(sandbox),
    riskBadge(report),
    seconds(used.cpuTime),
    status === "destroyed" ? "" : against(used.memory, quota.memory),
    against(used.storage, quota.storage),
    moment(sandbox.lastAccessedAt),
  ];
  return element(
    "tr",
    {},
    element("td.wide", {}, name),
    cells.map((cell) => element("td", {}, cell)),
  );
}

export function overview() {
  const oninput = () => dispatchEvent(new CustomEvent("acted"));
  const filter = element("input", {
    type: "search",
    placeholder: "Name or folder",
    "aria-label": "Filter",
    oninput,
  });
  const list = element("div");
  async function refresh() {
    const all = await call("list", { all: true });
    const found = all.filter(({ id, agentId, origin }) =>
      `${id} ${agentId} ${origin}`.toLowerCase().includes(filter.value.toLowerCase()),
    );
    const first = found
      .reverse()
      .sort((a, b) => ORDER.indexOf(a.status) - ORDER.indexOf(b.status))
      .slice(0, MOST_SHOWN);
    const reports = await callAll(first.map(({ id }) => ["monitor", { sessionId: id }]));
    const whenEmpty =
      all.length > 0 ? "No sandbox matches." : "No sandbox yet. Start one with: holdpen run -- npm test";
    update(
      list,
      table(
        ["Name", "Status", "Risk", "CPU time", "Memory", "Storage", "Last used"],
        first.map((one, index) => row(one, reports[index])),
        whenEmpty,
      ),
      found.length > first.length &&
        element(
          "p.faint",
          {},
          `${found.length - first.length} older ones are not shown. Filter to find them.`,
        ),
    );
  }
  return {
    root: element("div", {}, element("div.bar", {}, element("h1.rest", {}, "Sandboxes"), filter), list),
    refresh,
  };
}
