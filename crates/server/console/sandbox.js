// One sandbox: its name, what can be done to it, and its tabs.

import { button } from "#actions";
import { charts } from "#charts";
import { confirmed } from "#dialog";
import { element, empty } from "#elements";
import { findings } from "#findings";
import { counted } from "#format";
import { output } from "#output";
import { policy } from "#policy";
import { report } from "#report";
import { review } from "#review";
import { call, callAll } from "#rpc";
import { riskBadge, stateBadge, troubleBadges } from "#status";
import { timeline } from "#timeline";
import { update } from "#update";

const TABS = {
  report: ["Report", report],
  review: ["Review", review],
  use: ["Use", charts],
  log: ["Log", timeline],
  findings: ["Findings", findings],
  policy: ["Policy", policy],
  output: ["Output", output],
};

async function stop({ id: sessionId, agentId, oneOff }) {
  const loss = oneOff
    ? "Its command ends, and its /tmp goes with it. What it has changed in the project stays."
    : "Its commands end. Its files stay, and the next command starts it again.";
  if (!(await confirmed(`Stop ${agentId}?`, [loss], "Stop"))) return;
  await call("stop", { sessionId });
  return `${agentId} is stopped, and its commands have ended.`;
}

async function destroy({ id: sessionId, agentId, hasCopy, oneOff }) {
  const saved = oneOff ? [] : await call("snapshots", { sessionId });
  const losses = [
    "Its commands end, and its own files are removed. Its log stays.",
    saved.length > 0 && `It has ${counted(saved.length, "snapshot")}. Undo of its workspace goes with it.`,
    hasCopy && "It is a fork, so the changes that you have not applied are lost.",
  ];
  if (!(await confirmed(`Destroy ${agentId}?`, losses, "Destroy"))) return;
  await call("destroy", { sessionId, force: true });
  return `${agentId} is destroyed.`;
}

function heading(sandbox, risk) {
  const { id: sessionId, agentId, status, isBusy, oneOff, hasCopy } = sandbox;
  const resume = () => call("resume", { sessionId }).then(() => `${agentId} goes on.`);
  return [
    element("h1", {}, agentId),
    element("span.rest.badges", {}, stateBadge(sandbox), troubleBadges(sandbox), riskBadge(risk)),
    status === "suspended" && element("a", { href: `#/${sessionId}/findings` }, "See why"),
    status === "suspended" && button("button.main", "Resume", resume),
    status !== "destroyed" && isBusy && button("button", "Stop", () => stop(sandbox)),
    (hasCopy || (status !== "destroyed" && !oneOff)) &&
      button("button.danger", "Destroy", () => destroy(sandbox)),
  ];
}

function notFound(name, gone) {
  const old = gone && [
    "One of that name was destroyed: ",
    element("a", { href: `#/${gone.id}` }, "see what it did"),
    ".",
  ];
  return [element("h1", {}, "Not found"), empty(`No sandbox is called ${name}. `, old)];
}

/** A name stands for a sandbox that lasts, so the address is given its id, which is good for ever. */
export function sandboxPage(word, wanted, detail) {
  const tab = Object.hasOwn(TABS, wanted) ? wanted : "report";
  const sessionId = new URLSearchParams(`name=${word.replaceAll("+", "%2B")}`).get("name");
  const link = ([key, [title]]) =>
    element("a", { href: `#/${word}/${key}`, "aria-current": key === tab && "page" }, title);
  const [top, body] = [element("div.bar"), TABS[tab][1](sessionId, detail)];
  const root = element(
    "div",
    {},
    top,
    element("nav", { "aria-label": "Views" }, Object.entries(TABS).map(link)),
    body.root,
  );
  async function refresh() {
    const [sandbox, risk] = await callAll([
      ["summary", { sessionId }],
      ["monitor", { sessionId }],
    ]).catch((error) => {
      if (error.code === "WORKSPACE_NOT_FOUND") return [];
      throw error;
    });
    if (!sandbox || (sandbox.id !== sessionId && sandbox.status === "destroyed"))
      return update(root, notFound(sessionId, sandbox));
    if (sandbox.id !== sessionId)
      return location.replace(`#/${[sandbox.id, tab, detail].filter(Boolean).join("/")}`);
    update(top, heading(sandbox, risk));
    await body.refresh(sandbox, risk);
  }
  return { root, refresh };
}
