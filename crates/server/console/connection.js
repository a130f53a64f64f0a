// Says when the page has lost its server, and so shows figures that are old.

import { clock } from "#format";

const trouble = document.querySelector("#trouble");
let [lastHeard, isLost] = [Date.now(), false];

export const isConnected = () => !isLost;

/** `error` is that of the last look, if it has failed. */
export function showConnection(error) {
  isLost = error !== undefined;
  if (!isLost) lastHeard = Date.now();
  const text = isLost ? `${error.message} This page shows how things stood at ${clock(lastHeard)}.` : "";
  if (trouble.textContent !== text) trouble.textContent = text;
  document.body.classList.toggle("stale", isLost);
}
