// A sandbox's snapshots: taking one, and choosing which to compare with.

import { button, control } from "#actions";
import { confirmed } from "#dialog";
import { badge, element } from "#elements";
import { counted, moment } from "#format";
import { call } from "#rpc";
import { update } from "#update";

/** `compareWith` is given a name, or nothing for the current one. */
export function snapshots(sessionId, compareWith) {
  const name = element("input", { placeholder: "Name", "aria-label": "Name of a new snapshot" });
  const take = async () => {
    if (!name.value.trim()) throw new Error("Give the snapshot a name first.");
    const taken = await call("snapshot", { sessionId, name: name.value.trim() });
    name.value = "";
    return `The snapshot ${taken.name} holds ${counted(taken.files, "file")}.`;
  };
  const remove = async (name) => {
    if (
      !(await confirmed(`Delete the snapshot ${name}?`, ["You can then no longer go back to it."], "Delete"))
    )
      return;
    await call("deleteSnapshot", { sessionId, name });
    compareWith();
    return `The snapshot ${name} is deleted.`;
  };
  const [list, form] = [element("ul"), element("div.bar", {}, name, button("button", "Take snapshot", take))];
  const root = element("section.card", { hidden: "" }, element("h2", {}, "Snapshots"), list, form);
  function show(saved, chosen, canTake) {
    const row = ({ name, takenAt, isCurrent }) => {
      const isChosen = chosen ? name === chosen : isCurrent;
      return element(
        "li.bar",
        { "data-id": name ?? "" },
        element("p.rest", {}, name ?? "Unnamed", " ", moment(takenAt)),
        isChosen && badge("compared with"),
        !isChosen &&
          (name || isCurrent) &&
          control("Compare", () => compareWith(name ?? undefined), {
            "aria-label": `Compare with ${name ?? "the unnamed one"}`,
          }),
        name && button("button.danger", "Delete…", () => remove(name), { "aria-label": `Delete ${name}` }),
      );
    };
    update(list, saved.map(row));
    [form.hidden, root.hidden] = [!canTake, !canTake && saved.length === 0];
  }
  return { root, show };
}
