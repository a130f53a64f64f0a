// How a sandbox stands, in badges.

import { badge } from "#elements";
import { counted } from "#format";

/** Those that count over its life, so that it can do no more once one is used up. */
const LASTING = { cpuTime: "CPU time", storage: "storage", network: "connections" };

export function usedUp({ quota, resourceUsage }, key) {
  return key in LASTING && quota[key] !== null && resourceUsage[key] >= quota[key];
}

export function stateBadge(sandbox) {
  const { status, oneOff, isBusy, endedBy } = sandbox;
  const spent = Object.keys(LASTING).find((key) => usedUp(sandbox, key));
  if (status === "suspended") return badge("suspended", "bad");
  if (status === "destroyed") return badge(oneOff ? "finished" : "destroyed");
  if (spent) return badge(`out of ${LASTING[spent]}`, "bad");
  if (isBusy) return badge("running", "good");
  return badge(endedBy?.startsWith("the sandbox was stopped") ? "stopped" : "idle");
}

export function exitBadge({ status, exitCode }) {
  if (exitCode === null) return status === "running" || status === undefined ? false : badge(status, "bad");
  return badge(`exit ${exitCode}`, exitCode === 0 ? "good" : "bad");
}

export function troubleBadges({ refusals, quotasHit }) {
  return [
    refusals > 0 && badge(counted(refusals, "refusal"), "warn"),
    ...quotasHit.map((name) => badge(`hit its ${name} quota`, "bad")),
  ];
}

export function riskBadge({ riskScore, riskLevel, peakScore }) {
  return badge(`risk ${riskScore}${peakScore > riskScore ? ` (peak ${peakScore})` : ""}`, toneOf(riskLevel));
}

export function toneOf(level) {
  return { low: "plain", medium: "warn" }[level] ?? "bad";
}
