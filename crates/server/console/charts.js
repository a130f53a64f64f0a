// Charts of use against quotas over a sandbox's life, with its breaches and alerts.

import { badge, element, section } from "#elements";
import { clock, moment, seconds, size } from "#format";
import { call } from "#rpc";
import { usedUp } from "#status";
import { update } from "#update";

const percent = (value) => `${Math.round(value)}%`;
const rate = (now, then) =>
  then && now.time - then.time > 200
    ? (100 * Math.max(0, now.cpuTime - then.cpuTime)) / (now.time - then.time)
    : 0;

/** Each has its quota's key, its title, the way to write a value, its quota's name in the log, and its peak's key. */
const CHARTS = [
  ["memory", "Memory", size, "memory", "peakMemory"],
  ["cpu", "CPU rate", percent],
  ["storage", "Storage", size, "storage", "peakStorage"],
  ["processes", "Processes", String, "processes", "peakProcesses"],
  ["cpuTime", "CPU time", seconds, "cpu"],
  ["network", "Connections", String, "network"],
];

/** A sandbox at rest has no samples, so its line stays level until a second before the next. */
function withRests(samples, start) {
  const none = { time: start, cpuTime: 0, memory: 0, storage: 0, processes: 0, network: 0 };
  const all = [none];
  for (const sample of samples.map((one) => ({ ...one, time: Date.parse(one.timestamp) }))) {
    const last = all.at(-1);
    if (last.processes === 0 && sample.time - last.time > 1000)
      all.push({ ...last, time: sample.time - 1000 });
    all.push(sample);
  }
  return all.map((now, index) => ({ ...now, cpu: rate(now, all[index - 1]) }));
}

function plot([key, title, format], samples, limit, notices) {
  const [start, end, highest] = [
    samples[0].time,
    samples.at(-1).time,
    Math.max(...samples.map((one) => one[key])),
  ];
  // A limit that is far off would flatten the line.
  const showsLimit = limit !== null && highest * 20 >= limit;
  const top = showsLimit ? Math.max(highest, limit) : highest;
  const x = (time) => Math.min(100, (100 * (time - start)) / Math.max(1, end - start)).toFixed(2);
  const y = (value) => (100 - (100 * value) / top).toFixed(1);
  const line = samples.map((one) => `${x(one.time)},${y(one[key])}`).join(" ");
  const mark = ({ timestamp, action, message, target }) => {
    const place = x(Date.parse(timestamp));
    return element(
      action === "alert" ? "line.mark.warn" : "line.mark.bad",
      { x1: place, x2: place, y1: 0, y2: 100 },
      element("title", {}, message ?? target),
    );
  };
  return [
    element("p.axis", {}, format(top)),
    element(
      "svg",
      {
        viewBox: "0 0 100 100",
        preserveAspectRatio: "none",
        role: "img",
        "aria-label": `${title} over its life, at most ${format(highest)}`,
      },
      element("polygon", { points: `0,100 ${line} 100,100` }),
      element("polyline", { points: line }),
      showsLimit && element("line.limit", { x1: 0, x2: 100, y1: y(limit), y2: y(limit) }),
      notices.map(mark),
    ),
    element("p.axis", {}, element("span", {}, clock(start)), element("span", {}, clock(end))),
  ];
}

function chart(kind, samples, notices, sandbox) {
  const [key, title, format, name, peak] = kind;
  const [limit, used] = [sandbox.quota[key], sandbox.resourceUsage];
  const isOfAnother = ({ target }) => target !== name && CHARTS.some((other) => other[3] === target);
  const own = notices.filter((one) => !isOfAnother(one));
  const verdict = usedUp(sandbox, key) ? "used up" : sandbox.quotasHit.includes(name) && "was hit";
  const value =
    peak && !sandbox.isBusy && key !== "storage" ? `peak ${format(used[peak])}` : format(samples.at(-1)[key]);
  const hasLine = samples.some((one) => one[key] > 0);
  return element(
    verdict ? "section.card.edged.bad-edge" : "section.card",
    {},
    element(
      "div.bar",
      {},
      element("h2.rest", {}, title),
      verdict && badge(verdict, "bad"),
      element(
        "p",
        {},
        value,
        element("span.faint", {}, limit === null ? ", no limit" : ` of ${format(limit)}`),
      ),
    ),
    hasLine
      ? plot(kind, samples, limit, own)
      : element("p.faint", {}, peak && used[peak] > 0 ? "It was too brief to chart." : "None so far."),
  );
}

export function charts(sessionId) {
  const root = element("div");
  const row = ({ sequence, timestamp, action, target, message }) =>
    element(
      "li.bar",
      { "data-id": sequence },
      moment(timestamp),
      badge(action, action === "alert" ? "warn" : "bad"),
      element("a.rest", { href: `#/${sessionId}/log/${sequence}` }, message ?? target),
    );
  async function refresh(sandbox) {
    const { samples, notices } = await call("usage", { sessionId });
    const all = withRests(samples, Date.parse(sandbox.createdAt));
    update(
      root,
      element(
        "div.charts",
        {},
        CHARTS.map((kind) => chart(kind, all, notices, sandbox)),
      ),
      notices.length > 0 && section("Breaches and alerts", element("ul", {}, notices.toReversed().map(row))),
    );
  }
  return { root, refresh };
}
