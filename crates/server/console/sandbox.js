// One sandbox: its name, what can be done to it, and its tabs.

import { button, element, riskBadge, statusBadge, update } from "#elements";
import { findings } from "#findings";
import { call, callAll } from "#rpc";
import { timeline } from "#timeline";
import { usage } from "#usage";

const TABS = { use: ["Use", usage], log: ["Log", timeline], findings: ["Findings", findings] };

function heading(sandbox, report) {
  const { id: sessionId, agentId, status } = sandbox;
  const destroy = async () => {
    if (confirm(`Destroy ${agentId}? Its commands end and its own files are removed. Its log stays.`)) {
      await call("destroy", { sessionId, force: true });
    }
  };
  return [
    element("h1", {}, agentId),
    statusBadge(sandbox),
    element("span.rest.faint", {}, "Risk ", riskBadge(report)),
    status === "suspended" && element("a", { href: `#/${sessionId}/findings` }, "See why"),
    status === "suspended" && button("button.main", "Resume", () => call("resume", { sessionId })),
    status !== "destroyed" && button("button", "Stop", () => call("stop", { sessionId })),
    status !== "destroyed" && button("button.danger", "Destroy", destroy),
  ];
}

export function sandboxPage(sessionId, wanted, detail) {
  const tab = Object.hasOwn(TABS, wanted) ? wanted : "use";
  const link = ([key, [title]]) =>
    element("a", { href: `#/${sessionId}/${key}`, "aria-current": key === tab && "page" }, title);
  const [top, body] = [element("div.bar"), TABS[tab][1](sessionId, detail)];
  let sandbox;
  async function refresh() {
    const [info, report] = await callAll([
      ["info", { sessionId }],
      ["monitor", { sessionId }],
    ]);
    if (info || sandbox?.status !== "destroyed") {
      sandbox = info ?? (await call("list", { all: true })).find(({ id }) => id === sessionId);
    }
    update(top, heading(sandbox, report));
    await body.refresh(sandbox, report);
  }
  return {
    root: element("div", {}, top, element("nav", {}, Object.entries(TABS).map(link)), body.root),
    refresh,
  };
}
