// What a sandbox did.

import { control } from "#actions";
import { badge, element, lines, section } from "#elements";
import { fix } from "#fixes";
import { counted, moment, short, size } from "#format";
import { paced } from "#pace";
import { call } from "#rpc";
import { exitBadge } from "#status";
import { changeBadge } from "#tree";
import { update } from "#update";

const STEP = 10;
const times = (count) => count > 1 && element("span.faint", {}, `${count.toLocaleString()} times`);
const item = (key, ...parts) => element("li.bar", { "data-id": key }, parts);

function ending({ command, endedBy, origin, oneOff }) {
  if (!command) return section("No command yet");
  const { status, startedAt, exitCode } = command;
  return element(
    `section.card.edged.${exitCode === null ? "plain" : exitCode === 0 ? "good" : "bad"}-edge`,
    {},
    element(
      "div.bar",
      {},
      element("h2.rest", {}, status === "running" ? "Running" : exitCode === 0 ? "Succeeded" : "Failed"),
      exitBadge(command),
    ),
    element("p.code", {}, lines(command.command)),
    endedBy && element("p.bad", {}, `holdpen ended it: ${endedBy}`),
    element(
      "p.faint",
      {},
      oneOff ? `Started in ${origin} at ` : "Its latest command, started at ",
      moment(startedAt),
    ),
  );
}

/** Each list's title, its key in the report, and its row. */
const LISTS = [
  [
    "Alerts",
    "alerts",
    ({ type, message }) => item(message, badge(type, "bad"), element("p.rest", {}, message)),
  ],
  [
    "Refusals",
    "refusals",
    ({ type, target, reason, hint, count }, sandbox) =>
      element(
        "li",
        { "data-id": `${type} ${target}` },
        element(
          "div.bar",
          {},
          badge(type, "warn"),
          element(
            "p.rest",
            {},
            element("span.code", {}, short(target)),
            element("span.faint", {}, ` (${reason})`),
          ),
          times(count),
        ),
        fix(hint, sandbox),
      ),
  ],
  [
    "Files changed",
    "files",
    ({ path, change }, { id }) =>
      item(
        path,
        changeBadge(change),
        element("a.rest.code", { href: `#/${id}/review/${encodeURIComponent(path)}` }, path),
      ),
  ],
  [
    "Branches and tags changed",
    "references",
    ({ path, change, commits }) =>
      item(
        path,
        changeBadge(change),
        element("p.rest.code", {}, path),
        commits && element("span.faint", {}, counted(commits.length, "commit")),
      ),
  ],
  [
    "Commands",
    "commands",
    (ran) =>
      item(
        ran.command,
        element("p.rest.code", {}, lines(short(ran.command, 1000))),
        times(ran.count),
        exitBadge(ran),
      ),
  ],
  [
    "Hosts",
    "hosts",
    ({ host, connections, bytesSent, bytesReceived }) =>
      item(
        host,
        element("p.rest.code", {}, host),
        element(
          "span.faint",
          {},
          `${counted(connections, "connection")}, ${size(bytesSent)} sent, ${size(bytesReceived)} received`,
        ),
      ),
  ],
  [
    "Latest HTTP requests",
    "requests",
    ({ id, target }) => item(id, element("p.rest.code", {}, short(target))),
  ],
];

export function report(sessionId) {
  const [head, root, shown] = [
    element("div"),
    element("div", {}, element("p.card.empty", {}, "Reading the log…")),
    {},
  ];
  const load = paced(async () => {
    const activity = await call("report", { sessionId });
    const requests =
      activity.hosts.length > 0 ? await call("audit", { sessionId, actions: ["request"], limit: 100 }) : [];
    const files = activity.changes.filter(({ isRef }) => !isRef);
    const references = activity.changes.filter(({ isRef }) => isRef);
    return { ...activity, files, references, requests: requests.reverse() };
  });
  function list([title, key, row], activity, sandbox) {
    const [all, most] = [activity[key], shown[key] ?? STEP];
    const more = () => Object.assign(shown, { [key]: most * 5 });
    return (
      all.length > 0 &&
      section(
        `${title} (${all.length.toLocaleString()})`,
        element(
          "ul",
          {},
          all.slice(0, most).map((one) => row(one, sandbox)),
        ),
        all.length > most && control("Show more", more, { "aria-label": `Show more: ${title}` }),
      )
    );
  }
  async function refresh(sandbox, { totalEvents }) {
    update(head, ending(sandbox));
    const activity = await load(sandbox.isBusy, totalEvents);
    const none = LISTS.filter(
      ([, key]) => !["references", "requests"].includes(key) && activity[key].length === 0,
    );
    update(
      root,
      (activity.warnings ?? []).map((warning) =>
        element("p.card.warn", {}, `This is not the whole story: ${warning}.`),
      ),
      LISTS.map((one) => list(one, activity, sandbox)),
      none.length > 0 &&
        element(
          "p.faint",
          { "data-id": "none" },
          `No ${none.map(([title]) => title.toLowerCase()).join(", no ")}.`,
        ),
    );
  }
  return { root: element("div", {}, head, root), refresh };
}
