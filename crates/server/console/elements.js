// Builds the page's parts. Text is only ever added as text.

const DRAWN = ["svg", "line", "polyline", "polygon", "title"];

/** Control characters and marks that reorder a line could disguise a path, so they are spelt out. */
export function visible(text) {
  return String(text).replace(
    /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu,
    (mark) => `\\u{${mark.codePointAt(0).toString(16)}}`,
  );
}

/** For a command, a patch or an output, in which lines and tabs are ordinary. */
export function lines(text) {
  return new Text(text.replace(/[^\n\t]+/g, visible));
}

/** `name` is a tag with its classes, such as `p.faint`. Properties that start with `on` are handlers. */
export function element(name, properties = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const made = DRAWN.includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length > 0) made.classList.add(...classes);
  for (const [key, value] of Object.entries(properties)) {
    if (key.startsWith("on")) made[key] = value;
    else if (value !== false && value !== undefined) made.setAttribute(key, value);
  }
  const present = children.flat(2).filter((child) => ![false, undefined, null, ""].includes(child));
  made.append(...present.map((child) => (child instanceof Node ? child : visible(child))));
  return made;
}

/** `tone` is `good`, `warn`, `bad` or `plain`. */
export function badge(text, tone = "plain") {
  return element(`span.badge.${tone}`, {}, text);
}

export function empty(...words) {
  return element("p.card.empty", {}, words);
}

export function section(title, ...children) {
  return element("section.card", { "data-id": title.split(" (")[0] }, element("h2", {}, title), children);
}

/** Each row is its key, and a cell for each title. On a narrow page a row becomes a block. */
export function table(titles, rows) {
  const head = element(
    "tr",
    {},
    titles.map((title) => element("th", { scope: "col" }, title)),
  );
  const body = rows.map(([key, ...cells]) => element("tr", { "data-id": key }, cells));
  return element("table", {}, element("thead", {}, head), element("tbody", {}, body));
}
