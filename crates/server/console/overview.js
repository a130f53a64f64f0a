// The list of sandboxes.

import { refreshSoon } from "#actions";
import { element, empty, lines, table } from "#elements";
import { counted, moment, short } from "#format";
import { call, callAll } from "#rpc";
import { exitBadge, riskBadge, stateBadge, troubleBadges } from "#status";
import { update } from "#update";

function row(sandbox, report) {
  const { id, agentId, oneOff, origin, command, lastAccessedAt } = sandbox;
  const outcome = [
    command && exitBadge(command),
    troubleBadges(sandbox),
    report.peakScore > 0 && riskBadge(report),
  ];
  return [
    id,
    element(
      "td.name",
      {},
      element("a", { href: `#/${id}` }, agentId),
      oneOff && element("p.faint.code", {}, origin),
    ),
    element(
      "td.wide.code",
      {},
      command
        ? lines(short(command.command.split("\n", 3).join("\n"), 160))
        : element("span.faint", {}, "none yet"),
    ),
    element("td", {}, stateBadge(sandbox)),
    element("td.badges", {}, outcome),
    element("td", {}, moment(lastAccessedAt)),
  ];
}

export function overview(query) {
  const oninput = () => {
    history.replaceState(
      null,
      "",
      filter.value ? `#/?${new URLSearchParams({ filter: filter.value })}` : "#/",
    );
    refreshSoon();
  };
  const filter = element("input", {
    type: "search",
    placeholder: "Command, name or folder",
    "aria-label": "Filter",
    value: query.get("filter") ?? "",
    oninput,
  });
  const list = element("div");
  async function refresh() {
    const search = filter.value;
    const { sandboxes, total } = await call("overview", { search });
    const reports = await callAll(sandboxes.map(({ id }) => ["monitor", { sessionId: id }]));
    const rows = sandboxes.map((one, index) => row(one, reports[index]));
    update(
      list,
      total === 0
        ? empty(search ? "No sandbox matches." : "No sandbox yet. Start one with: holdpen run -- npm test")
        : element("div.card.sheet", {}, table(["Name", "Command", "State", "Outcome", "Last used"], rows)),
      total > rows.length &&
        element(
          "p.faint",
          {},
          `${counted(total - rows.length, "older one")} not shown. Filter to find them.`,
        ),
    );
  }
  return {
    root: element("div", {}, element("div.bar", {}, element("h1.rest", {}, "Sandboxes"), filter), list),
    refresh,
  };
}
