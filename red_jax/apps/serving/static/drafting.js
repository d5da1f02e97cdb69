// The drafting view: a post and its drafts.

import { ask, isBusy, server, setBusy, showFailure } from "./api.js";
import { offer, postChanged } from "./editor.js";
import { causeOnly, post, screenSoon, showRisk } from "./risk.js";
import { byId, capitalised, element, say } from "./shared.js";

let lastPost = "";

async function getDrafts() {
  if (isBusy(byId("get"))) return;
  const asked = post();
  clear();
  setBusy(byId("get"), true);
  byId("draft-status").textContent = "The AI is writing…";
  const answer = await ask("drafts", { post: asked }).catch((error) => error);
  setBusy(byId("get"), false);
  byId("draft-status").textContent = asked === post() ? "" : "The post changed. Ask again.";
  if (asked !== post()) return;
  if (answer.drafts) showDrafts(answer.drafts);
  else showFailure(byId("draft-problem"), causeOnly(answer), getDrafts);
  showRisk(answer);
  if (answer.help) {
    byId("risk").focus({ preventScroll: true });
    byId("risk").scrollIntoView();
  } else if (answer.drafts) byId("choose").focus();
}

function clear() {
  say(byId("draft-problem"));
  byId("choices").hidden = true;
  byId("drafts").replaceChildren();
  byId("reply-label").textContent = "2. Or write your own reply";
}

function showDrafts(drafts) {
  const part = server.keeps_both_ends ? "its start and its end" : "its end";
  const notice = `This post is long, so the AI read only ${part}. The crisis screen read all of it.`;
  say(byId("partly-read"), drafts[0].truncated ? notice : "");
  byId("drafts").replaceChildren(...drafts.map(choice));
  byId("choices").hidden = false;
  byId("reply-label").textContent = "3. Make it your own";
}

function choice({ text, intent, crisis, fallback, cut_off }) {
  const name = crisis || fallback ? "Fixed text" : capitalised(intent ?? "draft");
  const onclick = () => {
    if (!offer(text)) return;
    for (const one of document.querySelectorAll(".draft")) one.ariaPressed = one === button;
  };
  const button = element(
    "button",
    { class: "draft", "aria-pressed": false, onclick },
    element("span", { class: "who" }, cut_off ? `${name} · Unfinished` : name),
    element("span", { class: "text" }, text),
  );
  return element("li", {}, button);
}

byId("ask").addEventListener("submit", (submit) => {
  submit.preventDefault();
  getDrafts();
});

byId("post").addEventListener("input", () => {
  if (post() === lastPost) return;
  lastPost = post();
  screenSoon();
  clear();
  postChanged();
});
