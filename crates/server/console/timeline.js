// The audit log, a page at a time and newest first.

import { button, element, moment, table, update } from "#elements";
import { call } from "#rpc";

const PAGE = 50;
const LONGEST_SHOWN = 300;
const KINDS = {
  Everything: {},
  Refusals: { denied: true },
  Changes: { actions: ["file-write", "file-delete", "file-rename"] },
  Reads: { actions: ["file-read"] },
  Programs: { actions: ["execute", "spawn"] },
  Network: { actions: ["dns", "connect"] },
  "Alerts and approvals": { actions: ["alert", "approval", "quota-exceeded"] },
};

const short = (text) => (text.length > LONGEST_SHOWN ? `${text.slice(0, LONGEST_SHOWN)}…` : text);

function row({ id, sequence, timestamp, action, target, result, details }, marked) {
  const notes = [
    details.to && `to ${details.to}`,
    details.argv?.slice(1).join(" "),
    details.message ?? details.status ?? details.phase,
    details.exitCode !== undefined && `exit ${details.exitCode}`,
    details.missing && "missing",
    details.count && `${details.count} times`,
  ].filter(Boolean);
  const summary = element(
    "summary",
    {},
    element("span.code", {}, short(target)),
    element("span.faint", {}, ` ${short(notes.join(", "))}`),
  );
  const lines = Object.entries({ id, target, ...details }).map(([key, value]) =>
    element("p.code.faint", {}, `${key}: ${JSON.stringify(value)}`),
  );
  return element(
    "tr",
    { "data-id": id },
    element("td.faint", {}, sequence === marked ? element("mark", {}, sequence) : sequence),
    element("td", {}, moment(timestamp)),
    element(result === "denied" ? "td.denied" : action === "alert" ? "td.alert" : "td", {}, action),
    element("td.wide", {}, element("details", {}, summary, lines)),
    element("td.faint", {}, short(details.program?.split("/").at(-1) ?? "")),
  );
}

/** `detail` is the sequence of an entry to start at. */
export function timeline(sessionId, detail) {
  const marked = Number(detail) || undefined;
  // Where each page ends that led to this one. The newest page has no end, and stays live.
  let ends = marked ? [undefined, marked + 4] : [undefined];
  let [entries, asked] = [[], undefined];
  const oninput = () => {
    ends = [undefined];
    dispatchEvent(new CustomEvent("acted"));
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
  const newer = button("button", "Newer", async () => ends.length > 1 && ends.pop());
  const older = button("button", "Older", async () => ends.push(entries[PAGE - 1].sequence));
  const [count, list] = [element("span.faint"), element("div")];

  async function refresh(_, { totalEvents }) {
    count.textContent = `${totalEvents.toLocaleString()} ${totalEvents === 1 ? "entry" : "entries"}`;
    const query = {
      sessionId,
      limit: PAGE + 1,
      before: ends.at(-1),
      search: search.value || undefined,
      ...KINDS[kind.value],
    };
    const key = JSON.stringify([query, query.before ?? totalEvents]);
    // Rows must not move while one is being read.
    const isRead = list.querySelector("[open]") && asked?.startsWith(JSON.stringify([query]).slice(0, -1));
    if (key === asked || isRead) return;
    [entries, asked] = [(await call("audit", query)).reverse(), key];
    [newer.disabled, older.disabled] = [ends.length === 1, entries.length <= PAGE];
    const rows = entries.slice(0, PAGE).map((entry) => row(entry, marked));
    update(list, table(["No.", "Time", "Action", "Target", "Program"], rows, "No entry matches."));
  }
  return {
    root: element("div", {}, element("div.bar", {}, search, kind, count, newer, older), list),
    refresh,
  };
}
