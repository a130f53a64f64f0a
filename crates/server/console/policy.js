// What a sandbox is granted and why, and taking that away.

import { button } from "#actions";
import { confirmed } from "#dialog";
import { badge, element, empty, section } from "#elements";
import { allowedHere } from "#fixes";
import { call } from "#rpc";
import { update } from "#update";

/** Each has its words, and its place in `permissions`. */
const GRANTS = [
  ["write", "fileSystem", "write"],
  ["read", "fileSystem", "read"],
  ["unprotected", "fileSystem", "unprotected"],
  ["host", "network", "allowed"],
  ["requests", "network", "allowedHttp"],
  ["socket", "network", "sockets"],
  ["port", "network", "publish"],
  ["variable", "env"],
  ["secret", "secrets"],
  ["device", "devices"],
];
const DENIALS = [
  ["path", "fileSystem", "denied"],
  ["host", "network", "denied"],
  ["requests", "network", "deniedHttp"],
  ["system call", "systemCalls", "denied"],
];
/** Where the flag that takes back an approval of each type lies. */
const APPROVED_AS = {
  "file:": ["fileSystem", "read"],
  "network:request": ["network", "allowedHttp"],
  "network:": ["network", "allowed"],
};

const at = (place, value) => place.reduceRight((inner, key) => ({ [key]: inner }), value);
const listed = (permissions, kinds) =>
  kinds.flatMap(([kind, ...place]) =>
    (place.reduce((part, key) => part?.[key], permissions) ?? []).map((rule) => ({ kind, rule, place })),
  );

function grantsOf({ permissions, settings, rootPath, oneOff }, profiles) {
  const from = (rule) =>
    profiles.find(({ name, hosts }) => settings.profiles.includes(name) && hosts.includes(rule))?.name;
  const given = listed(permissions, GRANTS).map(({ kind, rule, place }) => {
    const own = {
      kind,
      rule,
      why: "given by a flag, a policy file or the app",
      change: { permissions: at(place, [rule]) },
    };
    if (rule === rootPath) return { kind, rule, why: oneOff ? "its project" : "its own workspace" };
    // To take away a list's last request would open the whole host.
    if (kind === "requests") return { kind, rule, why: "a host with such rules takes no other requests" };
    return kind === "host" && from(rule) ? { ...own, why: `from the profile ${from(rule)}` } : own;
  });
  const approved = (permissions.approved ?? []).map(({ type, target }) => {
    const place = Object.entries(APPROVED_AS).find(([start]) => type.startsWith(start))?.[1];
    return {
      kind: type,
      rule: target,
      why: "approved by a person",
      change: place && { permissions: at(place, [target]) },
    };
  });
  const named = settings.profiles.map((name) => ({
    kind: "profile",
    rule: name,
    why: profiles.find((one) => one.name === name)?.description ?? "",
    change: { profiles: [name] },
  }));
  const switches = ["sshAgent", "gpu"]
    .filter((key) => permissions[key])
    .map((key) => ({
      kind: "switch",
      rule: key,
      why: "given by a flag, a policy file or the app",
      change: { permissions: { [key]: true } },
    }));
  return [...approved, ...named, ...given, ...switches];
}

export function policy(sessionId) {
  const root = element("div");
  let profiles;
  function row({ kind, rule, why, change }, { agentId, status, isBusy }) {
    const revoke = async () => {
      const risk = isBusy && "A running command that loses a path is ended.";
      if (!(await confirmed(`Take ${rule} from ${agentId}?`, [risk], "Revoke"))) return;
      const { warnings = [] } = await call("revoke", { sessionId, ...change });
      allowedHere.clear();
      return [`${agentId} no longer has ${rule}.`, ...warnings];
    };
    return element(
      "li.bar",
      { "data-id": `${kind} ${rule}` },
      badge(kind),
      element("p.rest", {}, element("span.code", {}, rule), why && element("span.faint", {}, ` ${why}`)),
      change &&
        status !== "destroyed" &&
        button("button", "Revoke…", revoke, { "aria-label": `Revoke ${rule}` }),
    );
  }
  async function refresh(sandbox) {
    if (!sandbox.permissions)
      return update(root, empty("It has the backend none, so no wall and no policy."));
    profiles ??= await call("profiles");
    const { audit, monitor, ask } = sandbox.permissions;
    const list = (all) =>
      element(
        "ul",
        {},
        all.map((one) => row(one, sandbox)),
      );
    update(
      root,
      section(
        "Granted",
        list(grantsOf(sandbox, profiles)),
        element(
          "p.faint",
          {},
          "It can also run this machine's programs, and has a /tmp and a home folder of its own.",
        ),
      ),
      section(
        "Denied",
        list(listed(sandbox.permissions, DENIALS)),
        element(
          "p.faint",
          {},
          "So is all that is not granted. What programs need to run, such as their libraries, stays readable in /etc and /usr.",
        ),
      ),
      element("p.faint", {}, `Log: ${audit}. Monitor: ${monitor}. Asks a person: ${ask ? "yes" : "no"}.`),
    );
  }
  return { root, refresh };
}
