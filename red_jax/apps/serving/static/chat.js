// The chat. The dialogue lives only in this page, and is sent whole each time.

import { ask, isBusy, server, setBusy, showFailure } from "./api.js";
import { fill } from "./boxes.js";
import { putFirst, withLinks } from "./help.js";
import { bubble, byId, element, say } from "./shared.js";

const MISREAD = "You misread me"; // A crisis reply has these words only if saying them can help.

let messages = [];

/** Says how a reply came about. */
function describe({ crisis, fallback, emotion, intent, truncated, cut_off }) {
  if (crisis) return "A fixed message, since this may be a crisis";
  if (fallback) return "A fixed message, since none of the model's passed the safety screen";
  const notes = [
    emotion && `Heard: ${emotion}`,
    intent && `Intent: ${intent}`,
    truncated && `Read only ${partRead()}`,
    cut_off && "Stopped at its length limit",
  ];
  return notes.filter(Boolean).join(" · ");
}

function partRead() {
  if (!server.keeps_both_ends) return "the end";
  return messages.length > 2
    ? "the latest messages, and both ends of a long one"
    : "the start and the end";
}

function add(turn) {
  byId("turns").append(turn);
  turn.scrollIntoView(); // To the page's end, unless that would hide the start of a long turn.
  return turn;
}

function replyTurn(content, facts) {
  const help = !facts.crisis && facts.help;
  const text = help ? content.slice(0, -`\n\n${help}`.length) : content;
  const turn = bubble("listener", "AI", text, element("p", { class: "note" }, describe(facts)));
  putFirst(facts.help);
  turn.classList.toggle("crisis", facts.crisis);
  if (facts.crisis) turn.querySelector(".text").replaceWith(...withLinks(text));
  if (help) turn.append(element("div", { class: "notice help" }, ...withLinks(help)));
  return turn;
}

function misreadButton() {
  const onclick = () => {
    send(`${MISREAD}.`);
    byId("send").focus({ preventScroll: true }); // This button is about to go.
  };
  return element("button", { id: "misread", class: "small", onclick }, MISREAD);
}

function setWaiting(waiting) {
  setBusy(byId("send"), waiting);
  byId("chat-status").textContent = waiting ? "The AI is writing…" : "";
  say(byId("chat-problem"));
}

/** Sends a button's words, or else those in the box. */
async function send(words) {
  const box = byId("message");
  const content = words ?? box.value.trim();
  if (!content || isBusy(byId("send"))) return;
  const dialogue = messages;
  if (!words) fill(box, "");
  setWaiting(true);
  const own = add(bubble("speaker", "You", content));
  const message = { role: "user", content };
  const answer = await ask("chat/completions", { messages: [...dialogue, message] }).catch((e) => e);
  if (dialogue !== messages) return; // The person has started again.
  setWaiting(false);
  if (answer.choices) return accept(message, answer);
  // The words go back to the box, to be shortened or sent again.
  own.remove();
  if (!words) fill(box, `${content}\n${box.value}`.trim());
  if (answer.crisis) add(replyTurn(answer.message, answer));
  else showFailure(byId("chat-problem"), answer, () => send(words));
}

function accept(message, answer) {
  const reply = answer.choices[0].message;
  messages.push(message, reply);
  byId("misread")?.remove();
  const turn = replyTurn(reply.content, answer);
  if (answer.crisis && reply.content.includes(MISREAD)) turn.append(misreadButton());
  add(turn);
}

byId("composer").addEventListener("submit", (submit) => {
  submit.preventDefault();
  send();
});

byId("message").addEventListener("keydown", (press) => {
  if (press.key !== "Enter" || press.shiftKey || press.isComposing) return;
  press.preventDefault();
  send();
});

byId("restart").addEventListener("click", () => {
  if (byId("turns").hasChildNodes() && !confirm("Erase this chat, and start again?")) return;
  messages = [];
  byId("turns").replaceChildren();
  setWaiting(false);
  byId("message").focus();
});
