// The requests that wait for a person. They stay in sight wherever the page is scrolled.

import { button } from "#actions";
import { badge, element, lines } from "#elements";
import { counted, short } from "#format";
import { call } from "#rpc";
import { update } from "#update";

const root = document.querySelector("#requests");
const MOST_SHOWN = 3;
/** After the cards have changed, none can be answered by a click that was meant for another. */
const SETTLING = 600;
let [pending, changedAt] = [[], 0];

function card({ id: requestId, sandboxId, sessionId, type, target, reason }) {
  const properties = { "aria-disabled": performance.now() - changedAt < SETTLING };
  const answer = (name, text, method, params) =>
    button(name, text, () => call(method, { requestId, ...params }).then(() => {}), properties);
  const asker = element("a", { href: `#/${sandboxId}/log` }, sessionId);
  return element(
    "div.card.bar.edged.warn-edge.request",
    { "data-id": requestId },
    element(
      "div.rest",
      {},
      element("p.code", {}, type === "command:execute" ? lines(target) : target),
      element("p.faint", {}, badge(type, "warn"), " ", asker, reason && `: ${short(reason)}`),
    ),
    answer("button", "Deny", "denyPermission"),
    answer("button", "Approve once", "approvePermission", { once: true }),
    answer("button.main", "Approve", "approvePermission"),
  );
}

function draw() {
  const more = pending.length - MOST_SHOWN;
  update(
    root,
    pending.slice(0, MOST_SHOWN).map(card),
    more > 0 && element("p.card.faint", {}, `${counted(more, "more request")} after these`),
  );
  document.title = pending.length > 0 ? `(${pending.length}) holdpen` : "holdpen";
}

export function showRequests(now) {
  const layout = (all) => `${all.slice(0, MOST_SHOWN).map(({ id }) => id)} ${all.length > MOST_SHOWN}`;
  if (layout(now) !== layout(pending)) {
    changedAt = performance.now();
    setTimeout(draw, SETTLING + 10);
  }
  pending = now;
  draw();
}
