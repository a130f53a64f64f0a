// What the monitor has found, each with the entries behind it.

import { badge, element, empty, table } from "#elements";
import { counted, moment } from "#format";
import { toneOf } from "#status";
import { update } from "#update";

function finding(id, { type, summary, count, severity, score, evidence }) {
  const row = ({ entryId, sequence, timestamp, action, target, program }) => [
    target,
    element("td", {}, moment(timestamp)),
    element("td", {}, action),
    element(
      "td.wide.code",
      {},
      entryId === undefined ? target : element("a", { href: `#/${id}/log/${sequence}` }, target),
    ),
    element("td.faint", {}, program.split("/").at(-1)),
  ];
  return element(
    "section.card",
    { "data-id": type },
    element(
      "div.bar",
      {},
      element("h2", {}, type),
      badge(severity, toneOf(severity)),
      element("p.rest", {}, `The sandbox ${summary}.`),
      element("p.faint", {}, `${counted(count, "event")}, ${score} points now`),
    ),
    table(["Time", "Action", "Target", "Program"], evidence.map(row)),
    count > evidence.length &&
      element(
        "p.faint",
        {},
        `These are the first and the last of ${count.toLocaleString()}. `,
        element("a", { href: `#/${id}/log` }, "The log"),
        " has all.",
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
      patterns.length === 0 && empty(whenEmpty),
    );
  }
  return { root, refresh };
}
