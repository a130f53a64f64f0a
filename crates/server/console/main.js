// Shows the view that the address names, and keeps it and the pending requests fresh.

import { forgetLostServer, tell } from "#actions";
import { showConnection } from "#connection";
import { element } from "#elements";
import { overview } from "#overview";
import { showRequests } from "#requests";
import { call, Unreachable } from "#rpc";
import { sandboxPage } from "#sandbox";
import { update } from "#update";

const [main, aside] = ["main", "aside"].map((name) => document.querySelector(name));
/** A paused server takes a request, and never answers. */
const PATIENCE = 5000;
let refreshView;

/** One run at a time, so that an old answer never replaces a newer one. Calls meanwhile make one more run. */
function inTurn(work) {
  let [isRunning, isDue] = [false, false];
  return async () => {
    isDue = true;
    if (isRunning) return;
    isRunning = true;
    while (isDue) {
      isDue = false;
      await work();
    }
    isRunning = false;
  };
}

// This call is always quick, so it tells a lost server from a view that is slow.
const refreshRequests = inTurn(() =>
  call("getPendingPermissions", {}, AbortSignal.timeout(PATIENCE))
    .then((pending) => {
      showRequests(pending);
      showConnection();
      forgetLostServer();
    })
    .catch(showConnection),
);

function route() {
  const [path, query] = location.hash.split("?");
  const [, id, tab, detail] = path.split("/");
  const [view, failure] = [
    id ? sandboxPage(id, tab, detail) : overview(new URLSearchParams(query)),
    element("div"),
  ];
  const show = (error) =>
    update(
      failure,
      error && !(error instanceof Unreachable) && element("p.card.bad", { role: "alert" }, error.message),
    );
  refreshView = inTurn(() => view.refresh().then(() => show(), show));
  const tabHadFocus = main.querySelector("nav")?.contains(document.activeElement);
  main.replaceChildren(failure, view.root);
  ((tabHadFocus && main.querySelector("nav [aria-current]")) || main).focus({ preventScroll: true });
  tell();
  refreshView();
}

function refresh() {
  refreshRequests();
  refreshView();
}

// What stays in sight must not hide the page's end, or the part that has the focus.
new ResizeObserver(() =>
  document.documentElement.style.setProperty("--aside", `${aside.offsetHeight}px`),
).observe(aside);
addEventListener("hashchange", route);
addEventListener("changed", () => refreshView());
addEventListener("acted", refresh);
route();
refreshRequests();
setInterval(refresh, 1000);
