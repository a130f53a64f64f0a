// Changes only what differs, so that focus, selections and open details outlive a refresh.

/** Nodes with the same key stand for the same thing, wherever they have moved. */
const keyOf = (node) => `${node.nodeName} ${node.dataset?.id ?? ""}`;

function adopt(old, wanted) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== wanted.data) old.data = wanted.data;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  old.onclick = wanted.onclick;
  reconcile(old, [...wanted.childNodes]);
}

function reconcile(parent, wanted) {
  const unused = new Map();
  for (const old of parent.childNodes) {
    if (!unused.has(keyOf(old))) unused.set(keyOf(old), []);
    unused.get(keyOf(old)).push(old);
  }
  const next = wanted.map((child) => {
    const old = unused.get(keyOf(child))?.shift();
    if (old && old !== child) adopt(old, child);
    return old ?? child;
  });
  for (const old of [...unused.values()].flat()) old.remove();
  let place = parent.firstChild;
  for (const child of next) {
    if (child === place) place = place.nextSibling;
    else parent.insertBefore(child, place);
  }
}

export function update(parent, ...children) {
  const focused = parent.contains(document.activeElement) && document.activeElement;
  reconcile(parent, children.flat(2).filter(Boolean));
  if (!focused || document.activeElement === focused) return;
  // One that has gone leaves the focus where it was, and on no other button, which a second Enter would press.
  if (!focused.isConnected) parent.tabIndex = -1;
  (focused.isConnected ? focused : parent).focus({ preventScroll: true });
}
