// Changed files, by their folders. Only what is open is drawn, so thousands cost little.

import { control } from "#actions";
import { badge, element } from "#elements";

/** With more changes than this, folders start closed. */
const MOST_OPEN = 60;
const STEP = 200;

export function changeBadge(change) {
  return badge(change, { added: "good", deleted: "bad" }[change] ?? "warn");
}

/** A folder that has taken the place of a file, or the other way round, or whose own mode has changed. */
const isReplaced = ({ difference }) => difference?.change === "modified";

function grow(differences) {
  const top = { children: new Map(), count: 0 };
  for (const difference of differences) {
    let node = top;
    for (const name of difference.path.split(/(?<!^)\//)) {
      if (!node.children.has(name)) node.children.set(name, { children: new Map(), count: 0 });
      node = node.children.get(name);
      node.count += difference.type === "folder" ? 0 : 1;
    }
    node.difference = difference;
  }
  return top;
}

/** `choose` is given the path that is picked. */
export function tree(choose) {
  const [opened, shown] = [new Map(), new Map()];
  return (differences, chosen) => {
    function branch(start, [first, own]) {
      let [name, node] = [first, own];
      // A folder that holds only a folder is one row.
      while (
        !isReplaced(node) &&
        node.children.size === 1 &&
        [...node.children.values()][0].children.size > 0
      ) {
        const [[next, inner]] = node.children;
        [name, node] = [`${name}/${next}`, inner];
      }
      const path = start + name;
      if (node.children.size === 0) return file(path, name, node.difference);
      const isOpen =
        opened.get(path) ?? (differences.length <= MOST_OPEN || (chosen?.startsWith(`${path}/`) ?? false));
      const label = [
        element("span.rest.code", {}, `${name}/`),
        element("span.faint", {}, node.count.toLocaleString()),
      ];
      const row = control(label, () => opened.set(path, !isOpen), {
        class: "row",
        "aria-expanded": String(isOpen),
      });
      return [
        isReplaced(node) && file(path, name, node.difference),
        element("li", { "data-id": `${path}/` }, row, isOpen && list(`${path}/`, node)),
      ];
    }
    function file(path, name, { change, byUser }) {
      const label = [
        element("span.rest.code", {}, name),
        byUser && badge("someone else"),
        changeBadge(change),
      ];
      const row = control(label, () => choose(path), { class: "row", "aria-current": path === chosen });
      return element("li", { "data-id": path }, row);
    }
    function list(start, { children }) {
      const [all, most] = [
        [...children].sort(([, a], [, b]) => (b.children.size > 0) - (a.children.size > 0)),
        shown.get(start) ?? STEP,
      ];
      const more =
        all.length > most &&
        element(
          "li",
          {},
          control(`Show more of ${all.length.toLocaleString()}`, () => shown.set(start, most * 3)),
        );
      return element(
        "ul.tree",
        {},
        all.slice(0, most).flatMap((child) => branch(start, child)),
        more,
      );
    }
    return list("", grow(differences));
  };
}
