// Shows the server's fixed texts, with links. A model's words never get any: it can invent a number.

import { byId, dialable, element, helpline } from "./shared.js";

const LINE = /^- (?<name>.+?): (?<contact>.+)$/;

/** Moves the helplines that a text lists to the top of the banner, which a phone cuts short. */
export function putFirst(help) {
  const names = (help ?? "").split("\n").map((line) => LINE.exec(line)?.groups.name);
  const items = [...byId("helplines").children];
  const named = (name) => items.filter((item) => item.textContent.startsWith(`${name}: `));
  byId("helplines").prepend(...names.filter(Boolean).flatMap(named));
  byId("help").scrollTop = 0;
}

/** Returns the paragraphs of a text as elements, with lines of "- NAME: CONTACT" as a list. */
export function withLinks(text) {
  const isEmergency = (number) => byId("emergency").textContent.includes(number);
  return text.split("\n\n").map((block) => {
    const lines = block.split("\n").map((line) => LINE.exec(line)?.groups);
    if (lines.every(Boolean)) return element("ul", {}, ...lines.map(helpline));
    return element("p", { class: "text", dir: "auto" }, ...dialable(block, isEmergency));
  });
}
