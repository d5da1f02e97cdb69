// The supporter's reply, and EPITOME's view of it.

import { ask, showFailure } from "./api.js";
import { fill } from "./boxes.js";
import { causeOnly, post, showRisk } from "./risk.js";
import { byId, element, say } from "./shared.js";

const PAUSE_MILLISECONDS = 400; // The levels are asked for once typing has stopped for this long.
const LEVELS = ["Lacking", "Weak", "Strong"];
// Each mechanism's advice, for level 0 and for level 1.
const MECHANISMS = {
  reactions: {
    name: "Emotional reaction",
    advice: ["Show warmth or concern for them.", "To go further, name what you feel for them."],
  },
  interpretations: {
    name: "Interpretation",
    advice: ["Say what you understand them to feel.", "To go further, name their feeling, and why."],
  },
  explorations: {
    name: "Exploration",
    advice: ["Ask gently about their experience.", "To go further, ask about a specific feeling."],
  },
};

let offered = ""; // The draft that was last put in the editor.
let writtenFor = ""; // The post as it was when the reply last changed.
let latest = 0; // Counts changes, so that the answer to an earlier one is ignored.
let timer;

/** Puts a draft in the editor, and tells whether the supporter allowed that. */
export function offer(text) {
  const own = byId("reply").value;
  if (own.trim() && own !== offered && !confirm("Replace what you have written?")) return false;
  fill(byId("reply"), (offered = text));
  byId("reply").focus({ preventScroll: true });
  byId("reply").scrollIntoView({ block: "nearest" });
  replyChanged();
  return true;
}

/** A reply to the last post must not be sent by mistake, so it is kept but marked as old. */
export function postChanged() {
  byId("old").hidden = !(byId("reply").value.trim() && writtenFor && writtenFor !== post());
  showLevels({});
  judgeSoon();
}

function replyChanged() {
  writtenFor = post();
  byId("old").hidden = true;
  byId("levels").ariaBusy = true;
  judgeSoon();
}

export function judgeSoon() {
  latest += 1;
  byId("copy").textContent = "Copy";
  clearTimeout(timer);
  timer = setTimeout(judge, PAUSE_MILLISECONDS);
}

async function judge() {
  const [change, reply] = [latest, byId("reply").value];
  say(byId("levels-problem"));
  if (!reply.trim() || !byId("old").hidden) return showLevels({});
  writtenFor = post();
  const answer = await ask("empathy", { post: post(), reply }).catch((error) => error);
  if (change !== latest) return;
  showLevels(answer, reply);
  // A refusal's risk may be the reply's, since all of its text is screened.
  if (answer.empathy) showRisk(answer);
  else showFailure(byId("levels-problem"), causeOnly(answer), judge);
}

function showLevels(answer, reply) {
  const found = Object.entries(answer.empathy ?? {});
  byId("levels").replaceChildren(...found.map(([key, one]) => mechanism(key, one, reply)));
  byId("levels").ariaBusy = false;
  byId("total").textContent = answer.empathy ? summary(answer) : "";
}

function summary({ communication, lacks, notice }) {
  const names = lacks.map((key) => MECHANISMS[key].name.toLowerCase());
  const lacking = lacks.length && `It lacks: ${names.join(", ")}.`;
  return [`Empathy ${communication} of 6.`, lacking, notice].filter(Boolean).join(" ");
}

/** Rationales overlap, so each mechanism marks its own copy of the reply. */
function mechanism(key, { level, spans }, reply) {
  const { name, advice } = MECHANISMS[key];
  const grade = element("span", { class: "level" }, `${LEVELS[level]} ${level}/2`);
  const node = element(
    "li",
    { class: "panel mechanism", "data-level": level },
    element("h3", { class: "row spread" }, name, grade),
  );
  if (spans.length) node.append(element("p", { class: "text", dir: "auto" }, ...mark(reply, spans)));
  if (advice[level]) node.append(element("p", { class: "note" }, advice[level]));
  return node;
}

function mark(text, spans) {
  const characters = Array.from(text); // Spans count code points, and an emoji is one.
  const bounds = [0, ...spans.flat()];
  return bounds.map((start, index) => {
    const piece = characters.slice(start, bounds[index + 1]).join("");
    return index % 2 ? element("mark", {}, piece) : piece;
  });
}

byId("reply").addEventListener("input", replyChanged);

for (const id of ["keep", "clear"]) {
  byId(id).addEventListener("click", () => {
    if (id === "clear") fill(byId("reply"), "");
    byId("reply").focus();
    replyChanged();
  });
}

byId("copy").addEventListener("click", async () => {
  try {
    await navigator.clipboard.writeText(byId("reply").value);
    byId("copy").textContent = "Copied";
  } catch {
    byId("reply").select(); // Only HTTPS and localhost may use the clipboard.
  }
});
