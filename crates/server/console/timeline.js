// The audit log, a page at a time and newest first.

import { control, refreshSoon } from "#actions";
import { element, empty, lines, table } from "#elements";
import { counted, moment, short } from "#format";
import { paced } from "#pace";
import { call } from "#rpc";
import { update } from "#update";

const PAGE = 50;
const KINDS = {
  Everything: {},
  Refusals: { denied: true },
  Changes: { actions: ["file-write", "file-delete", "file-rename"] },
  Reads: { actions: ["file-read"] },
  Programs: { actions: ["execute", "spawn"] },
  Network: { actions: ["dns", "connect", "request"] },
  "Alerts and approvals": { actions: ["alert", "approval", "quota-exceeded"] },
};
/** A request is also denied when nobody has said no. */
const NOT_BY_A_PERSON = {
  "no answer came in time": "expired",
  "its command has ended": "withdrawn",
  "its sandbox has stopped": "withdrawn",
};

function outcomeOf(action, { status, reason }) {
  if (action !== "approval" || status !== "denied") return status;
  return Object.hasOwn(NOT_BY_A_PERSON, reason)
    ? `${NOT_BY_A_PERSON[reason]}: ${reason}`
    : "denied by a person";
}

function row({ id, sequence, timestamp, action, target, result, details }, marked) {
  const notes = [
    details.to && `to ${details.to}`,
    details.argv?.slice(1).join(" "),
    details.message ?? outcomeOf(action, details) ?? details.phase,
    details.exitCode !== undefined && `exit ${details.exitCode}`,
    details.missing && "missing",
    details.count > 1 && `${details.count} times`,
  ].filter(Boolean);
  const text = (words) => (["execute", "spawn"].includes(action) ? lines(short(words)) : short(words));
  const summary = element(
    "summary",
    {},
    element("span.code", {}, text(target)),
    " ",
    element("span.faint.lines", {}, text(notes.join(", "))),
  );
  const facts = Object.entries({ id, target, ...details }).map(([key, value]) =>
    element("p.code.faint", {}, `${key}: ${JSON.stringify(value)}`),
  );
  return [
    id,
    element("td.faint", {}, sequence === marked ? element("mark", {}, sequence) : sequence),
    element("td", {}, moment(timestamp)),
    element(result === "denied" ? "td.bad" : action === "alert" ? "td.warn" : "td", {}, action),
    element("td.wide", {}, element("details", {}, summary, facts)),
    element("td.faint", {}, short(details.program?.split("/").at(-1) ?? "", 40)),
  ];
}

/** `detail` is the sequence of an entry to start at. */
export function timeline(sessionId, detail) {
  const marked = Number(detail) || undefined;
  // Where each page ends that led to this one. The newest page has no end, and stays live.
  let ends = marked ? [undefined, marked + 4] : [undefined];
  let shown;
  const oninput = () => {
    ends = [undefined];
    refreshSoon();
  };
  const search = element("input.rest", {
    type: "search",
    placeholder: "Search paths, hosts and arguments",
    "aria-label": "Search",
    oninput,
  });
  const kind = element(
    "select",
    { "aria-label": "Kind", oninput },
    Object.keys(KINDS).map((name) => element("option", {}, name)),
  );
  const [count, pages, paused, list] = [
    element("span.faint", { role: "status" }),
    element("span.badges"),
    element("div"),
    element("div"),
  ];
  const [loadPage, loadCount] = ["audit", "countAudit"].map((method) =>
    paced((query) => call(method, query)),
  );

  function goOn() {
    for (const open of list.querySelectorAll("[open]")) open.open = false;
    shown = undefined;
  }

  async function refresh(_, { totalEvents }) {
    const filter = { sessionId, search: search.value || undefined, ...KINDS[kind.value] };
    const query = { ...filter, limit: PAGE + 1, before: ends.at(-1) };
    // Rows must not move away while one is being read.
    const isRead =
      shown?.key === JSON.stringify(query) &&
      (list.querySelector("[open]") || list.querySelector("summary:focus-visible"));
    const missed = isRead && !query.before ? totalEvents - shown.totalEvents : 0;
    const words = element(
      "p.rest",
      {},
      `The log is paused while you read a row. Since then it has gained ${counted(missed, "entry", "entries")}.`,
    );
    update(
      paused,
      missed > 0 && element("div.card.bar.edged.warn-edge.paused", {}, words, control("Show them", goOn)),
    );
    if (isRead) return;
    const entries = (await loadPage(query, query.before ?? totalEvents)).toReversed();
    shown = { key: JSON.stringify(query), totalEvents };
    const rows = entries.slice(0, PAGE).map((entry) => row(entry, marked));
    update(
      list,
      rows.length > 0
        ? element("div.card.sheet", {}, table(["No.", "Time", "Action", "Target", "Program"], rows))
        : empty("No entry matches."),
    );
    update(
      pages,
      control("Newer", () => ends.length > 1 && ends.pop(), { "aria-disabled": ends.length === 1 }),
      control("Older", () => ends.at(-1) === query.before && ends.push(entries[PAGE - 1].sequence), {
        "aria-disabled": entries.length <= PAGE,
      }),
    );
    const isWhole = !filter.search && kind.value === "Everything";
    const all = counted(totalEvents, "entry", "entries");
    const text = isWhole ? all : `${(await loadCount(filter, totalEvents)).count.toLocaleString()} of ${all}`;
    if (count.textContent !== text) count.textContent = text;
  }
  return {
    root: element("div", {}, element("div.bar", {}, search, kind, count, pages), paused, list),
    refresh,
  };
}
