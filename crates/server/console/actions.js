// Buttons, and the message that says what the last one has done.

import { isConnected } from "#connection";
import { element } from "#elements";
import { Unreachable } from "#rpc";
import { update } from "#update";

const notice = document.querySelector("#notice");

/** Each line is a text or a node. With none, the message goes. */
export function tell(lines = [], tone = "good") {
  const dismiss = element("button", { type: "button", onclick: () => tell() }, "Dismiss");
  const said = [lines].flat().filter(Boolean);
  const text = element(
    "div.rest",
    {},
    said.map((line) => element("p", {}, line)),
  );
  update(notice, said.length > 0 && element(`div.card.bar.edged.${tone}-edge`, {}, text, dismiss));
}

export function refreshSoon() {
  dispatchEvent(new CustomEvent("changed"));
}

/** For what only changes the view. */
export function control(text, work, properties = {}) {
  const onclick = () => {
    if (!properties["aria-disabled"]) work();
    refreshSoon();
  };
  return element("button", { type: "button", "data-repeats": "", ...properties, onclick }, text);
}

/** `work` may resolve to what to tell. `aria-disabled` stands in for `disabled`, which would drop the focus. */
export function button(name, text, work, properties = {}) {
  const onclick = async ({ currentTarget }) => {
    if (properties["aria-disabled"] || currentTarget.isWorking) return;
    currentTarget.isWorking = true;
    try {
      // A paused server would carry it out at some later time.
      if (!isConnected()) throw new Unreachable();
      const outcome = await work();
      if (outcome) tell(outcome);
    } catch (error) {
      tell(
        error instanceof Unreachable
          ? `"${text}" got no answer at ${new Date().toLocaleTimeString()}.`
          : error.message,
        "bad",
      );
      notice.isOfALostServer = error instanceof Unreachable;
    }
    currentTarget.isWorking = false;
    dispatchEvent(new CustomEvent("acted"));
  };
  return element(name, { type: "button", "data-id": text, ...properties, onclick }, text);
}

/** For when the server answers again. */
export function forgetLostServer() {
  if (notice.isOfALostServer) tell();
  notice.isOfALostServer = false;
}

// The first click of a double one may remove its button, and the second would then land on whatever is there.
addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !event.target.closest("button:not([data-repeats]), a")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);
