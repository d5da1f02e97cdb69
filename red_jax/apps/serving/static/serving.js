// The page's frame: its two views, the helplines, the API key, and the warning before leaving.

import { ask, server, showFailure, useKey } from "./api.js";
import "./chat.js";
import "./drafting.js";
import { judgeSoon } from "./editor.js";
import { screenSoon } from "./risk.js";
import { byId, callUntilAnswered, showHelplines } from "./shared.js";

const DIALLING_MILLISECONDS = 1000;

let dialledAt = -Infinity;

function showView() {
  const shown = location.hash === "#draft" ? "#draft" : "#chat";
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === shown ? "page" : null;
    document.querySelector(`${link.hash}-view`).hidden = link.hash !== shown;
  }
}

byId("unlock").addEventListener("submit", (submit) => {
  submit.preventDefault();
  useKey(byId("key").value);
  const resume = () => {
    screenSoon();
    judgeSoon();
  };
  ask("models").then(resume, (error) => {
    if (error.status === 401) error.message = "The server did not accept this key.";
    showFailure(byId("key-problem"), error);
  });
});

// A browser counts following a `tel:` link as leaving, and no warning may delay a call for help.
addEventListener("click", ({ target }) => {
  if (target.closest("a[href^='tel:'], a[href^='sms:']")) dialledAt = performance.now();
});

// Nothing is stored, since the device may be shared with an abuser. So leaving loses the work.
addEventListener("beforeunload", (leaving) => {
  if (performance.now() - dialledAt < DIALLING_MILLISECONDS) return;
  const isTyped = [...document.querySelectorAll("textarea")].some((box) => box.value.trim());
  if (isTyped || byId("turns").hasChildNodes()) leaving.preventDefault();
});

new ResizeObserver(() => {
  document.documentElement.style.setProperty("--help-height", `${byId("help").offsetHeight}px`);
}).observe(byId("help"));

addEventListener("hashchange", showView);
showView();
showHelplines();
byId("help").open = matchMedia("(width > 45rem) and (height > 35rem)").matches;
callUntilAnswered("health").then((health) => {
  byId("raw").hidden = !Object.assign(server, health).raw;
});
ask("models").catch(() => {}); // Only to find out whether a key is needed.
