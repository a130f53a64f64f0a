// Shows the view that the address names, with the pending requests above it, and keeps both fresh.

import { badge, button, element, update } from "#elements";
import { overview } from "#overview";
import { call } from "#rpc";
import { sandboxPage } from "#sandbox";

const [main, requests, trouble] = ["main", "#requests", "#trouble"].map((name) =>
  document.querySelector(name),
);
/** A request that has just appeared, or moved under the pointer, cannot be approved by a click meant for another. */
const SETTLING = 600;
let view;
let failure;
let shown = { ids: [], since: new Map() };
let turn = Promise.resolve();

function requestCard({ id, sandboxId, sessionId, type, target, reason }) {
  const approve = (name, text, once) => {
    const made = button(name, text, () => call("approvePermission", { requestId: id, once }));
    made.disabled = performance.now() - shown.since.get(id) < SETTLING;
    return made;
  };
  return element(
    "div.card.bar.request",
    { "data-id": id },
    badge(type, "medium"),
    element(
      "div.rest",
      {},
      element("p.code", {}, target),
      element(
        "p.faint",
        {},
        element("a", { href: `#/${sandboxId}/log` }, sessionId),
        reason && `: ${reason}`,
      ),
    ),
    button("button", "Deny", () => call("denyPermission", { requestId: id })),
    approve("button", "Approve once", true),
    approve("button.main", "Approve", false),
  );
}

async function showRequests() {
  const pending = await call("getPendingPermissions");
  const since = pending.map(({ id }, index) => [
    id,
    shown.ids[index] === id ? shown.since.get(id) : performance.now(),
  ]);
  shown = { ids: pending.map(({ id }) => id), since: new Map(since) };
  if (since.some(([, time]) => performance.now() - time < 5)) setTimeout(refresh, SETTLING);
  const more = pending.length > 5 && element("p.bar.faint", {}, `${pending.length - 5} more are waiting.`);
  update(requests, pending.slice(0, 5).map(requestCard), more);
  document.title = pending.length > 0 ? `(${pending.length}) holdpen` : "holdpen";
}

/** One at a time, so that an old answer never replaces a newer one. */
function refresh() {
  turn = turn
    .then(() => Promise.all([showRequests(), view.refresh()]))
    .then(
      () => failure,
      (error) => error,
    )
    .then((error) => {
      if (trouble.textContent !== (error?.message ?? "")) trouble.textContent = error?.message ?? "";
    });
  return turn;
}

function route() {
  const [, id, tab, detail] = location.hash.split("/");
  failure = undefined;
  view = id ? sandboxPage(id, tab, detail) : overview();
  main.replaceChildren(view.root);
  main.focus({ preventScroll: true });
  refresh();
}

addEventListener("hashchange", route);
addEventListener("acted", (event) => {
  failure = event.detail;
  refresh();
});
route();
for (;;) {
  await new Promise((resolve) => setTimeout(resolve, 1000));
  await refresh();
}
