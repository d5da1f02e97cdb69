// Shows a batch one dialogue at a time, with its replies sorted by grade.

import { draggable } from "./drag.js";
import { bubble, byId, capitalised, element } from "./shared.js";

const GRADES = ["good", "okay", "bad"];

const unrated = (dialogue) => dialogue.cards.filter((card) => !card.grade).length;

export class Batch {
  #nodes = new Map(); // For each card on show.

  /** Opens at the first dialogue with an unrated reply. `onRate` is told each card and grade. */
  constructor(dialogues, onRate) {
    Object.assign(this, { dialogues, onRate });
    const first = dialogues.findIndex(unrated);
    this.show(first < 0 ? dialogues.length - 1 : first);
  }

  get isAtEnd() {
    return this.position + 1 === this.dialogues.length;
  }

  show(position) {
    this.position = position;
    const { situation, context, roles, cards } = this.dialogues[position];
    byId("position").textContent = `Dialogue ${position + 1} of ${this.dialogues.length}`;
    byId("context").replaceChildren(
      ...(situation ? [bubble("speaker", "Speaker's situation", situation)] : []),
      ...context.map((text, turn) => {
        const role = roles[turn] ?? ((context.length - turn) % 2 ? "speaker" : "listener");
        return bubble(role, capitalised(role), text);
      }),
    );
    for (const list of ["unrated", ...GRADES]) byId(list).replaceChildren();
    this.#nodes = new Map(cards.map((card) => [card, this.#cardNode(card)]));
    for (const card of cards) this.#place(card);
    scrollTo(0, 0);
    byId("position").focus();
  }

  /** Takes in the grades that were given in another tab or browser. */
  update(savedCards) {
    const grades = new Map(savedCards.map(({ card, grade }) => [card, grade]));
    for (const card of this.dialogues.flatMap((dialogue) => dialogue.cards)) {
      if (card.grade === grades.get(card.card)) continue;
      card.grade = grades.get(card.card);
      if (this.#nodes.has(card)) this.#place(card);
    }
  }

  #cardNode(card) {
    const rate = (grade, { byKeyboard = false } = {}) => {
      card.grade = grade;
      this.#place(card);
      if (byKeyboard) (byId("unrated").firstChild ?? byId("next")).focus();
      this.onRate(card.card, grade);
    };
    const buttons = GRADES.map((grade) => {
      const attributes = { "data-grade": grade, "aria-describedby": `text-${card.card}` };
      const onclick = ({ detail: clicks }) => rate(grade, { byKeyboard: clicks === 0 });
      return element("button", { ...attributes, onclick }, capitalised(grade));
    });
    const node = element(
      "li",
      { class: "card", tabindex: 0, "aria-labelledby": `text-${card.card}` },
      element("span", { class: "grip", "aria-hidden": true }),
      element("p", { id: `text-${card.card}`, dir: "auto" }, card.text || "(no reply)"),
      element("div", { class: "grades" }, ...buttons),
    );
    node.addEventListener("keydown", (press) => {
      const grade = GRADES[press.key - 1];
      const plain = !(press.repeat || press.ctrlKey || press.altKey || press.metaKey);
      if (grade && plain) rate(grade, { byKeyboard: true });
    });
    draggable(node, (zone) => rate(zone.dataset.grade));
    return node;
  }

  #place(card) {
    const node = this.#nodes.get(card);
    byId(card.grade ?? "unrated").append(node);
    for (const button of node.querySelectorAll("button")) {
      button.ariaPressed = button.dataset.grade === card.grade;
    }
    const left = unrated(this.dialogues[this.position]);
    byId("left").textContent = left ? `${left} still to rate` : "All rated";
    byId("back").disabled = this.position === 0;
    byId("next").disabled = left > 0;
    byId("next").textContent = this.isAtEnd ? "Finish" : "Next";
  }
}
