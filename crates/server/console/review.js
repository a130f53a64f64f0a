// What a sandbox has changed, to keep, to take back, or to bring over from a fork.

import { button, control } from "#actions";
import { confirmed } from "#dialog";
import { element, empty, section } from "#elements";
import { counted } from "#format";
import { paced } from "#pace";
import { commitsOf, patchOf } from "#patch";
import { call } from "#rpc";
import { snapshots } from "#snapshots";
import { changeBadge, tree } from "#tree";
import { update } from "#update";

const MOST_NAMED = 100;
const LOOK_AGAIN_MS = 5000;

function leftOut(title, all) {
  const row = ({ path, reason }) =>
    element("li", {}, element("span.code", {}, path), element("span.faint", {}, `: ${reason}`));
  return (
    all?.length > 0 &&
    section(`${title} (${all.length})`, element("ul", {}, all.slice(0, MOST_NAMED).map(row)))
  );
}

export function review(sessionId, detail) {
  let chosen = new URLSearchParams(`path=${detail ?? ""}`).get("path") || undefined;
  // The snapshot that is compared with, and the result of the last undo or apply.
  let [to, outcome] = [undefined, {}];
  const files = tree((path) => {
    chosen = path;
    history.replaceState(null, "", `#/${sessionId}/review/${encodeURIComponent(path)}`);
  });
  const saved = snapshots(sessionId, (name) => {
    to = name;
  });
  // An error such as "it has no snapshot" is what this view then has to say.
  const diff = (asked) =>
    call("diff", { sessionId, ...asked }).catch((error) => (error.code ? error : Promise.reject(error)));
  const [loadChanges, loadApplied] = [paced(diff), paced(diff)];
  const loadPatch = paced(([path, asked]) =>
    call("diff", { sessionId, ...asked, paths: [path], patch: true }),
  );
  const [main, aside] = [element("div", {}, empty("Comparing…")), saved.root];

  async function undo(asked, done) {
    outcome = await call("undo", { sessionId, ...asked });
    const refs = outcome.refs.length > 0 && counted(outcome.refs.length, "branch", "branches");
    const rest =
      outcome.kept.length > 0 && `${counted(outcome.kept.length, "change")} left alone; see why on the page.`;
    return [
      `${done} ${[counted(outcome.restored.length, "path"), refs].filter(Boolean).join(" and ")}.`,
      rest,
      ...outcome.warnings,
    ];
  }

  async function apply(paths) {
    outcome = await call("apply", { sessionId, paths });
    const { applied, merged, conflicts, kept, warnings } = outcome;
    return [
      conflicts.length > 0 && "It is not finished: settle the conflicts that the page lists.",
      `Applied ${counted(applied.length + merged.length, "path")}, with ${counted(conflicts.length, "conflict")} and ${kept.length} left out.`,
      ...warnings,
    ];
  }

  function bar(changes, isFork, canRedo, isApply) {
    const count = changes.filter(({ type }) => !["folder", "ref"].includes(type)).length;
    const undoAll = async () =>
      (await confirmed(
        isApply ? "Undo the last apply?" : "Undo all of the sandbox's changes?",
        [
          isApply ? "What earlier applies brought over stays." : to && `It goes back to ${to}.`,
          "What others have changed stays. Redo brings it all back.",
        ],
        "Undo",
      )) && undo({ to }, "Took back");
    const applyAll = async () =>
      (await confirmed(
        "Apply this fork?",
        ["Its files and commits go into the original. A conflict keeps both sides."],
        "Apply",
      )) && apply();
    return element(
      "div.bar",
      {},
      element(
        "h2.rest",
        {},
        `${counted(count, "file")} changed ${isFork ? "in this fork" : `since ${isApply ? "the last apply began" : (to ?? "the snapshot")}`}`,
      ),
      canRedo && button("button", "Redo", () => undo({ redo: true }, "Brought back")),
      changes.length > 0 &&
        (isFork
          ? button("button.main", "Apply all…", applyAll)
          : button("button.danger", isApply ? "Undo the last apply…" : "Undo all…", undoAll)),
    );
  }

  function pane(difference, isFork) {
    const paths = [difference.path, difference.renamedFrom].filter(Boolean);
    const act = isFork
      ? button("button", "Apply this file", () => apply(paths))
      : !difference.byUser && button("button", "Undo this file", () => undo({ paths, to }, "Took back"));
    const head = element(
      "div.bar",
      {},
      element("h2.rest.code", {}, difference.path),
      changeBadge(difference.change),
      act,
    );
    return element(
      "section.card",
      { "aria-label": "Patch", "data-id": difference.path },
      head,
      patchOf(difference),
    );
  }

  async function refresh({ hasCopy, oneOff, status, isBusy, canRedo }, { totalEvents }) {
    const all = status === "destroyed" && !oneOff ? [] : await call("snapshots", { sessionId });
    saved.show(all, to, status !== "destroyed" && !(oneOff && hasCopy));
    // What others change in the project leaves no trace in the log.
    const version = `${totalEvents} ${isBusy} ${all.length} ${Math.floor(Date.now() / LOOK_AGAIN_MS)}`;
    const [isRunFork, applied] = [
      oneOff && hasCopy,
      all.findLast(({ name }) => name?.startsWith("before-apply-")),
    ];
    let asked = hasCopy && !to ? { fork: true } : { to };
    let changes = await loadChanges(asked, version);
    // What a `run --fork` has applied can be undone like any other change.
    if (asked.fork && changes.length === 0 && oneOff && all.length > 0) {
      asked = { to: all.findLast(({ isCurrent }) => isCurrent)?.name };
      changes = await loadApplied(asked, version);
    }
    const isFork = asked.fork === true;
    const results = [leftOut("Conflicts", outcome.conflicts), leftOut("Left alone", outcome.kept)];
    if (changes instanceof Error) return update(main, results, empty(changes.message));
    const [refs, paths] = [changes.filter(({ ref }) => ref), changes.filter(({ ref }) => !ref)];
    const picked = paths.find(({ path }) => path === chosen) ?? paths.find(({ type }) => type !== "folder");
    const detailed =
      picked &&
      ((await loadPatch([picked.path, asked], version)).find(({ path }) => path === picked.path) ?? picked);
    update(
      main,
      bar(changes, isFork, canRedo, isRunFork && !isFork),
      isRunFork &&
        applied &&
        (to || isFork) &&
        element(
          "p.bar",
          {},
          control(to ? "Show what is left to apply" : "Show what was applied last", () => {
            to = to ? undefined : applied.name;
          }),
        ),
      hasCopy &&
        !oneOff &&
        element("p.card.faint", {}, "To take an apply back, undo it in this fork's parent."),
      results,
      refs.length > 0 && section("Commits", refs.map(commitsOf)),
      paths.length > 0 &&
        element(
          "div.review",
          { "data-id": "files" },
          element("section.card.files", { "aria-label": "Changed files" }, files(paths, picked?.path)),
          picked && pane({ ...picked, ...detailed }, isFork),
        ),
    );
  }
  return { root: element("div", {}, main, aside), refresh };
}
