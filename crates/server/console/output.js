// What background commands print, as it comes.

import { control } from "#actions";
import { badge, element, empty, lines } from "#elements";
import { short } from "#format";
import { call } from "#rpc";
import { exitBadge } from "#status";
import { update } from "#update";

const MOST_KEPT = 100_000;
const MOST_LISTED = 20;
// biome-ignore lint/suspicious/noControlCharactersInRegex: a terminal's colours and moves, which mean nothing here.
const ESCAPES = /\u001b\[[0-9;?]*[A-Za-z]|\r(?=\n)/g;

/** It starts near the end of what is there. */
async function reader(ids) {
  const past = await call("readOutput", {
    ...ids,
    stdoutOffset: Number.MAX_SAFE_INTEGER,
    stderrOffset: Number.MAX_SAFE_INTEGER,
    wait: 0,
  });
  const streams = ["stdout", "stderr"].map((name) => ({
    name,
    decoder: new TextDecoder(),
    offset: Math.max(0, past[name].end - MOST_KEPT / 2),
  }));
  let [text, isCut] = ["", streams.some(({ offset }) => offset > 0)];
  return async () => {
    const reply = await call("readOutput", {
      ...ids,
      stdoutOffset: streams[0].offset,
      stderrOffset: streams[1].offset,
      wait: 0,
    });
    for (const stream of streams) {
      const { content, end } = reply[stream.name];
      text += stream.decoder.decode(
        Uint8Array.from(atob(content), (letter) => letter.charCodeAt(0)),
        { stream: true },
      );
      stream.offset = end;
    }
    isCut ||= text.length > MOST_KEPT;
    text = text.slice(-MOST_KEPT);
    return {
      text: text.replace(ESCAPES, "").replace(/^.*\r/gm, ""),
      isCut,
      isBehind: streams.some(({ name }) => reply[name].content.length > MOST_KEPT * 2),
    };
  };
}

export function output(sessionId) {
  const [list, note] = [element("div"), element("p.faint")];
  const screen = element("pre.code.card.screen", {
    tabindex: 0,
    role: "region",
    "aria-label": "Output",
    hidden: "",
  });
  let [chosen, open] = [undefined, undefined];
  async function refresh({ status }) {
    const all =
      status === "destroyed"
        ? []
        : (await call("ps", { sessionId }))
            .filter(({ detached }) => detached)
            .slice(-MOST_LISTED)
            .reverse();
    screen.hidden = all.length === 0;
    if (all.length === 0)
      return update(
        list,
        empty("No background command. Start one with: holdpen exec ID --detach -- npm run dev"),
      );
    chosen ??= all[0].commandId;
    const row = (own) => {
      const label = [
        element("span.rest.code", {}, lines(short(own.command, 160))),
        exitBadge(own) || badge("running", "good"),
      ];
      const choose = () => {
        chosen = own.commandId;
      };
      return element(
        "li",
        { "data-id": own.commandId },
        control(label, choose, { class: "row", "aria-current": own.commandId === chosen }),
      );
    };
    update(list, element("ul.card", {}, all.map(row)));
    if (open?.commandId !== chosen)
      open = { commandId: chosen, read: await reader({ sessionId, commandId: chosen }) };
    const { text, isCut, isBehind } = await open.read();
    // A flood is not caught up with. Its end is fetched anew.
    if (isBehind) open = undefined;
    const wasAtEnd = screen.scrollTop + screen.clientHeight >= screen.scrollHeight - 20;
    update(screen, lines(text));
    if (wasAtEnd) screen.scrollTop = screen.scrollHeight;
    note.textContent = isCut ? "This is the end of it; `holdpen logs` has more." : "";
  }
  return { root: element("div", {}, list, screen, note), refresh };
}
