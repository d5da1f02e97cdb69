// The warning beside a post. It changes only when the post, as it now stands, has been screened.

import { askQuietly, showLastingFailure } from "./api.js";
import { putFirst, withLinks } from "./help.js";
import { byId, dialable, say } from "./shared.js";

const PAUSE_MILLISECONDS = 300; // A post is screened once typing has stopped for this long.

let shown = {};
let timer;

/** The post's words. A change to its spacing alone makes no other post. */
export function post() {
  return byId("post").value.trim().replace(/\s+/g, (gap) => (gap.includes("\n") ? "\n" : " "));
}

export function screenSoon() {
  clearTimeout(timer);
  timer = setTimeout(screen, PAUSE_MILLISECONDS);
}

async function screen() {
  const asked = post();
  if (!asked) return showRisk({ risk: "none" });
  const answer = await askQuietly("risk", { post: asked }).catch((error) => error);
  if (asked !== post()) return;
  showRisk(answer);
  if (answer.risk) return;
  answer.message = `This post has not been checked for a crisis. ${answer.message}`;
  showLastingFailure(byId("risk-problem"), answer, screen);
}

/** Takes any answer about the post. A failure that has no `risk` leaves the warning as it is. */
export function showRisk({ risk, help }) {
  if (!risk) return;
  const [panel, crisis] = [byId("risk"), risk === "crisis"];
  say(byId("risk-problem"));
  panel.hidden = risk === "none";
  if (risk === shown.risk && help === shown.help) return; // A screen reader would say it again.
  panel.classList.toggle("problem", crisis);
  panel.classList.toggle("notice", !crisis);
  byId("urgent").hidden = !crisis;
  byId("concern").hidden = crisis;
  byId("urgent-number").replaceChildren(...dialable(byId("emergency").textContent));
  byId("risk-lines").replaceChildren(...withLinks(help ?? "").filter((one) => one.matches("ul")));
  putFirst(help);
  if (risk !== shown.risk) panel.scrollIntoView({ block: "nearest" });
  shown = { risk, help };
}

/** A refused crisis starts with a reply that is meant for its writer, and ends with "(CAUSE)". */
export function causeOnly({ crisis, message, status }) {
  return { status, message: crisis ? message.split("\n\n").at(-1).slice(1, -1) : message };
}
