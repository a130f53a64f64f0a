// Builds the page's parts. Text is only ever added as text.

/** Control characters and marks that reorder a line could disguise a path, so they are spelt out. */
function visible(text) {
  return String(text).replace(
    /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu,
    (mark) => `\\u{${mark.codePointAt(0).toString(16)}}`,
  );
}

/** `name` is a tag with its classes, such as `p.faint`. Properties that start with `on` are handlers. */
export function element(name, properties = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const isDrawing = ["svg", "line", "polyline", "polygon"].includes(tag);
  const made = isDrawing
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  made.classList.add(...classes);
  for (const [key, value] of Object.entries(properties)) {
    if (key.startsWith("on")) made[key] = value;
    else if (value !== false) made.setAttribute(key, value);
  }
  const present = children.flat().filter((child) => child !== false && child !== undefined);
  made.append(...present.map((child) => (child instanceof Node ? child : visible(child))));
  return made;
}

/** Changes only what differs, so that focus, selections and open details outlive a refresh. */
export function update(parent, ...children) {
  const wanted = children.flat().filter(Boolean);
  wanted.forEach((child, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(child);
    else if (old.isEqualNode(child)) return;
    else if (old.cloneNode().isEqualNode(child.cloneNode())) update(old, ...child.childNodes);
    else old.replaceWith(child);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

export function badge(text, kind = text) {
  return element(`span.badge.${kind}`, {}, text);
}

export function riskBadge({ riskScore, riskLevel, peakScore }) {
  return badge(peakScore > riskScore ? `${riskScore} (peak ${peakScore})` : riskScore, riskLevel);
}

/** Each row is a `tr`. */
export function table(titles, rows, whenEmpty) {
  if (rows.length === 0) return element("p.card.empty", {}, whenEmpty);
  const head = element(
    "tr",
    {},
    titles.map((title) => element("th", { scope: "col" }, title)),
  );
  return element(
    "div.card.sheet",
    {},
    element("table", {}, element("thead", {}, head), element("tbody", {}, rows)),
  );
}

/** It does its work, shows what went wrong, and has the page refreshed. */
export function button(name, text, work) {
  const onclick = async () => {
    const failure = await work().then(
      () => undefined,
      (error) => error,
    );
    dispatchEvent(new CustomEvent("acted", { detail: failure }));
  };
  return element(name, { type: "button", "data-does": text, onclick }, text);
}

export function size(bytes) {
  const step = Math.max(0, Math.min(4, Math.floor(Math.log2(bytes) / 10)));
  return `${Number((bytes / 1024 ** step).toFixed(step && 1))} ${["B", "KiB", "MiB", "GiB", "TiB"][step]}`;
}

export function seconds(milliseconds) {
  return `${(milliseconds / 1000).toFixed(1)} s`;
}

export function moment(timestamp) {
  const time = new Date(timestamp);
  const isToday = time.toDateString() === new Date().toDateString();
  const text = time.toLocaleString([], { dateStyle: isToday ? undefined : "medium", timeStyle: "medium" });
  return element("time.faint", { datetime: timestamp, title: timestamp }, text);
}

/** A run is destroyed as soon as its command ends. */
export function statusBadge({ status, oneOff }) {
  return badge(oneOff && status === "destroyed" ? "finished" : status, status);
}
