import { element } from "#elements";

/** Resolves to whether the person has agreed. The focus starts on Cancel, so a second Enter does no harm. */
export function confirmed(question, consequences, verb) {
  const choice = (name, text) => element(name, { type: "button", onclick: () => dialog.close(text) }, text);
  const dialog = element(
    "dialog.card",
    { "aria-labelledby": "question" },
    element("h2", { id: "question" }, question),
    consequences.filter(Boolean).map((text) => element("p", {}, text)),
    element("div.bar", {}, choice("button", "Cancel"), choice("button.danger", verb)),
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === verb);
    };
  });
}
