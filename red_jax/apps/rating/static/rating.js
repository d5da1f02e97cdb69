// The rating page: consent, then a batch, then the completion codes.

import { Batch } from "./batch.js";
import * as link from "./link.js";
import { Session } from "./session.js";
import { byId, callUntilAnswered, element, say, showHelplines } from "./shared.js";
import { ignoreDoubleKeys, ignoreDoubleTaps } from "./taps.js";

const STATES = { saving: "Saving…", saved: "Saved", offline: "Not saved yet" };
const OFFLINE = "The server cannot be reached. Keep this page open: it will go on trying.";
const PROLIFIC = "https://app.prolific.com/submissions/complete";
const STUCK = link.isProlific
  ? "If you cannot go on, return your submission on Prolific, and send the researcher a message " +
    "there about any work that you did."
  : "If you did work that has no completion code, tell whoever sent you the link.";

let study;
let session;
let batch;
let shown = {}; // The view that the page was last drawn from.

function complain(error) {
  const isStuck = error.status === 409 && shown.status === "new";
  say(byId("problem"), isStuck ? `${error.message} ${STUCK}` : error.message);
  if (!error.has_resume_code) return;
  Object.assign(byId("resume"), { hidden: false, open: true });
  byId("resume").scrollIntoView({ block: "center" }); // The message would cover it on a phone.
}

function report(state) {
  const wasOffline = byId("problem").textContent === OFFLINE;
  if (state === "saving" && wasOffline) return;
  byId("saving").textContent = STATES[state];
  if (state === "offline" || wasOffline) say(byId("problem"), state === "offline" ? OFFLINE : "");
}

function show(view) {
  if (view.status === shown.status && view.batch === shown.batch) {
    if (view.status === "open") batch.update(view.ratings);
    return;
  }
  shown = view;
  for (const part of document.querySelectorAll("[data-status]")) {
    part.hidden = !part.dataset.status.split(" ").includes(view.status);
  }
  say(byId("problem"));
  showCodes(view.codes ?? []);
  if (view.status === "open") {
    byId("resume-code").textContent = session.kept.key.toUpperCase().match(/.{1,4}/g).join("-");
    batch = new Batch(study, view, (rating) => session.rate(rating).then(show, complain));
  } else if (view.status !== "new") {
    byId("late").hidden = view.status !== "approved" || !session.hasLateChanges;
    byId("more").hidden = !view.more;
    scrollTo(0, 0);
    byId("thanks").focus();
  }
}

function showCodes(codes) {
  byId("earned").hidden = byId("optional").hidden = !codes.length;
  say(byId("stuck"), codes.length ? "" : STUCK);
  if (!codes.length) return;
  const { code } = codes.findLast(({ status }) => status === "approved") ?? codes.at(-1);
  byId("code").textContent = code;
  byId("to-prolific").href = `${PROLIFIC}?${new URLSearchParams({ cc: code })}`;
  byId("codes").hidden = codes.length < 2;
  byId("codes").replaceChildren(
    ...codes.map(({ code, status }, index) => {
      const outcome = status === "approved" ? "counted" : "too fast to count";
      return element("li", {}, `Batch ${index + 1}: `, element("code", {}, code), `, ${outcome}`);
    }),
  );
}

/** Shows the view that a button asks for. The button cannot be pressed again meanwhile. */
async function press(button, ask) {
  button.disabled = true;
  const view = await ask().catch(complain);
  button.disabled = false;
  if (view) show(view);
}

/** Locks the batch while it is sent, since a change would arrive after the server closed it. */
async function finish() {
  byId("work").inert = true;
  const view = await session.finish().catch(complain);
  byId("work").inert = false;
  if (view) show(view);
  else byId("next").focus();
}

/** Runs `ask` when one of the two opening forms is sent, for the rater whose id it has. */
function onSubmit(form, ask) {
  form.addEventListener("submit", (submit) => {
    submit.preventDefault();
    if (!byId("rater").reportValidity()) return;
    const rater = byId("rater").value.trim();
    if (!link.rater) link.remember(rater);
    session = new Session(study.id, rater, link.platformId, report);
    press(form.querySelector("button"), ask);
  });
}

/** Catches up with what the rater did in another tab or browser. */
function refresh() {
  session?.resume().then(show, complain);
}

function showRules() {
  for (const field of ["consent", "batch_size", "abandon_minutes", "max_batches"]) {
    byId(field).textContent = study[field];
  }
  const seconds = Math.ceil(study.min_seconds);
  const inMinutes = seconds > 60 && seconds % 60 === 0;
  byId("min_seconds").textContent = inMinutes ? `${seconds / 60} minutes` : `${seconds} seconds`;
  byId("too-fast").hidden = !seconds;
  byId("several").hidden = study.max_batches === 1;
  const holds = { prolific: link.isProlific, link: link.platformId, code: !link.platformId };
  holds[study.ask] = true;
  for (const part of document.querySelectorAll("[data-if]")) part.hidden = !holds[part.dataset.if];
}

async function open() {
  const asked = callUntilAnswered("api/study", null, () => report("offline"));
  [study] = await Promise.all([asked, showHelplines()]);
  showRules();
  Object.assign(byId("rater"), { value: link.rater, readOnly: Boolean(link.rater) });
  if (link.rater) session = new Session(study.id, link.rater, link.platformId, report);
  show((await session?.resume()) ?? { status: "new" });
}

onSubmit(byId("welcome"), () => session.start());
onSubmit(byId("resume-form"), () => session.resumeWith(byId("typed-code").value));
byId("back").addEventListener("click", () => batch.show(batch.position - 1));
byId("next").addEventListener("click", () => {
  if (batch.isAtEnd) finish();
  else batch.show(batch.position + 1);
});
byId("another").addEventListener("click", () => press(byId("another"), () => session.another()));
addEventListener("focus", refresh);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
ignoreDoubleTaps();
ignoreDoubleKeys();

open().catch(complain);
