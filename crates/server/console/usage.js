// Charts of use against quotas, over the last minute that a page of this sandbox was open.

import { element, seconds, size, update } from "#elements";

const SPAN = 60_000;
const histories = new Map();
const rate = (count) => (now, then) =>
  then ? Math.max(0, count(now) - count(then)) / ((now.time - then.time) / 1000) : 0;

/** Each has its quota's key, its title, its value in a sample, the way to write that, and its peak's key. */
const CHARTS = [
  ["memory", "Memory", (now) => now.memory, size, "peakMemory"],
  ["cpu", "CPU rate", rate((now) => now.cpuTime / 10), (value) => `${Math.round(value)}%`],
  ["storage", "Storage", (now) => now.storage, size, "peakStorage"],
  ["processes", "Processes", (now) => now.processes, String, "peakProcesses"],
  ["cpuTime", "CPU time", (now) => now.cpuTime, seconds],
  ["network", "Connections", (now) => now.network, String],
];

function plot(title, points, limit, format) {
  const highest = Math.max(...points.map(([, value]) => value));
  // A limit that is far off would flatten the line.
  const showsLimit = limit !== null && highest * 20 >= limit;
  const top = showsLimit ? Math.max(highest, limit) : Math.max(highest * 2, 1);
  const height = (value) => (100 - (100 * value) / top).toFixed(1);
  const line = points.map(([x, value]) => `${x},${height(value)}`).join(" ");
  const drawing = element(
    "svg",
    {
      viewBox: "0 0 100 100",
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `${title} in the last minute`,
    },
    element("polygon", { points: `${points[0][0]},100 ${line} 100,100` }),
    element("polyline", { points: line }),
    showsLimit && element("line", { x1: 0, x2: 100, y1: height(limit), y2: height(limit) }),
  );
  return [element("p.axis", {}, format(top)), drawing];
}

function chart([key, title, measure, format, peak], samples, { quota, status }) {
  const last = samples.at(-1);
  const points = samples.map((now, index) => [
    (100 - (100 * (last.time - now.time)) / SPAN).toFixed(1),
    measure(now, samples[index - 1]),
  ]);
  const limit = element("span.faint", {}, quota[key] === null ? ", no limit" : ` of ${format(quota[key])}`);
  const isLive = status !== "destroyed";
  const axis = [isLive && "1 min ago", peak && `peak ${format(last[peak])}`, isLive && "now"].filter(Boolean);
  return element(
    "section.card",
    {},
    element("div.bar", {}, element("h2.rest", {}, title), element("p", {}, format(points.at(-1)[1]), limit)),
    isLive && plot(title, points, quota[key], format),
    element(
      "p.axis",
      {},
      axis.map((text) => element("span", {}, text)),
    ),
  );
}

export function usage(id) {
  const root = element("div.charts");
  function refresh(sandbox) {
    const time = performance.now();
    // A rate over a very short gap would be noise.
    const kept = (histories.get(id) ?? []).filter(
      (sample) => time - sample.time < SPAN && time - sample.time > 500,
    );
    histories.set(id, [...kept, { ...sandbox.resourceUsage, time }]);
    update(
      root,
      CHARTS.map((one) => chart(one, histories.get(id), sandbox)),
    );
  }
  return { root, refresh };
}
