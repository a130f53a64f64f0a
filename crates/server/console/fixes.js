// Turns a refusal's hint into the change of policy that it names.

import { button } from "#actions";
import { confirmed } from "#dialog";
import { badge, element } from "#elements";
import { call } from "#rpc";

const RULES = {
  "--allow-read": (path) => ({ permissions: { fileSystem: { read: [path] } } }),
  "--allow-write": (path) => ({ permissions: { fileSystem: { write: [path] } } }),
  "--unprotect": (path) => ({ permissions: { fileSystem: { unprotected: [path] } } }),
  "--allowed-hosts": (host) => ({ permissions: { network: { allowed: [host] } } }),
  "--allow-http": (rule) => ({ permissions: { network: { allowedHttp: [rule] } } }),
  "--allow-socket": (path) => ({ permissions: { network: { sockets: [path] } } }),
  "--allow-syscall": (name) => ({ permissions: { systemCalls: { allowed: [name] } } }),
  "--profile": (name) => ({ profiles: [name] }),
};
/** A command chooses the path. One that needs an escape gets no button, so that what is shown is what is granted. */
const HINT = /^(--[a-z-]+) (?:'([^'\\]+)'|([^\s'\\]+))(?: \((.*)\))?$/;

/** What was allowed from this page. The refusal stays in the report, since it did happen. */
export const allowedHere = new Set();

export function fix(hint, { id: sessionId, agentId, status }) {
  const [, flag, quoted, bare, caution] = HINT.exec(hint) ?? [];
  const isFlag = hint.startsWith("--");
  const allow = async () => {
    const question = `Give ${agentId} ${flag} ${quoted ?? bare}?`;
    if (
      !(await confirmed(
        question,
        [
          caution && `${caution[0].toUpperCase()}${caution.slice(1)}.`,
          "It holds until you revoke it, under Policy.",
        ],
        "Allow",
      ))
    )
      return;
    const { warnings = [] } = await call("allow", { sessionId, ...RULES[flag](quoted ?? bare) });
    allowedHere.add(`${sessionId} ${hint}`);
    return [`${agentId} now has ${flag} ${quoted ?? bare}.`, ...warnings];
  };
  return element(
    "div.bar",
    {},
    element(
      "p.rest",
      {},
      element("span.faint", {}, isFlag && (status === "destroyed" ? "Next time, add " : "To allow it: ")),
      element(isFlag ? "span.code" : "span", {}, hint),
    ),
    Object.hasOwn(RULES, flag) &&
      status !== "destroyed" &&
      (allowedHere.has(`${sessionId} ${hint}`)
        ? badge("allowed since", "good")
        : button("button", "Allow…", allow, { "aria-label": `Allow: ${flag} ${quoted ?? bare}` })),
  );
}
