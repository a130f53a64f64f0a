// One change: a file's patch, or a branch's commits.

import { badge, element, lines } from "#elements";
import { counted } from "#format";

const MOST_LINES = 3000;
const TONES = { "+": "gained", "-": "lost", "@": "hunk" };

function hunks(patch) {
  const all = patch.slice(Math.max(0, patch.search(/^@@/m))).split("\n");
  if (all.at(-1) === "") all.pop();
  const line = (text) => element(`span.${TONES[text[0]] ?? "same"}`, {}, lines(text.replace(/\r$/, "␍")));
  return [
    element("pre.code.patch", {}, all.slice(0, MOST_LINES).map(line)),
    all.length > MOST_LINES &&
      element(
        "p.warn",
        {},
        `${counted(all.length - MOST_LINES, "more line")} not shown; \`holdpen diff\` has all.`,
      ),
  ];
}

export function patchOf({ type, change, patch, byUser, isAside, renamedFrom, modes, target }) {
  const notes = [
    byUser && "Someone other than the sandbox has changed it, so undo leaves it.",
    isAside && "It lies in the agent's own folder, which an undo of all leaves.",
    renamedFrom && `Renamed from ${renamedFrom}.`,
    modes && `Its mode was ${modes[0]}, and is ${modes[1]}.`,
    target && `It leads to ${target}.`,
    !patch &&
      !renamedFrom &&
      !target &&
      (type === "file"
        ? "It has no patch: it is empty, binary, larger than 1 MiB, or the same inside."
        : `It ${change === "deleted" ? "was" : "is now"} of the type ${type}.`),
  ];
  return [notes.filter(Boolean).map((note) => element("p.faint", {}, note)), patch && hunks(patch)].flat();
}

export function commitsOf({ ref, commits = [], droppedCommits = [], change, byUser }) {
  const row =
    (dropped) =>
    ({ id, subject }) =>
      element(
        "li.bar",
        { "data-id": id },
        element("span.code.faint", {}, id.slice(0, 8)),
        element("p.rest", {}, subject),
        dropped && badge("dropped", "bad"),
      );
  return element(
    "div",
    { "data-id": ref },
    element(
      "p.faint",
      {},
      `${ref.replace("refs/heads/", "Branch ")}: ${commits.length > 0 ? counted(commits.length, "new commit") : change}`,
      byUser && ", not all by the sandbox",
    ),
    element("ul", {}, commits.map(row(false)), droppedCommits.map(row(true))),
  );
}
