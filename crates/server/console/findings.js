// What the monitor has found, each with the entries behind it.

import { badge, element, moment, update } from "#elements";

function finding(id, { type, summary, count, severity, score, evidence }) {
  const row = ({ entryId, sequence, timestamp, action, target, program }) =>
    element(
      "tr",
      {},
      element("td", {}, moment(timestamp)),
      element("td", {}, action),
      element(
        "td.wide.code",
        {},
        entryId === undefined ? target : element("a", { href: `#/${id}/log/${sequence}` }, target),
      ),
      element("td.faint", {}, program.split("/").at(-1)),
    );
  return element(
    "section.card",
    {},
    element(
      "div.bar",
      {},
      element("h2", {}, type),
      badge(severity),
      element("p.rest", {}, `The sandbox ${summary}.`),
      element("p.faint", {}, `${count.toLocaleString()} events, ${score} points now`),
    ),
    element(
      "div.sheet",
      {},
      element("table", { "aria-label": "Evidence" }, element("tbody", {}, evidence.map(row))),
    ),
  );
}

export function findings(id) {
  const root = element("div");
  function refresh({ permissions }, { patterns }) {
    const whenEmpty =
      permissions?.monitor === "off"
        ? "The monitor is off for this sandbox."
        : "The monitor has found nothing.";
    update(
      root,
      patterns.map((one) => finding(id, one)),
      patterns.length === 0 && element("p.card.empty", {}, whenEmpty),
    );
  }
  return { root, refresh };
}
