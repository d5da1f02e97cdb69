// Shows a batch one dialogue at a time, with what the study asks about its replies.

import { draggable } from "./drag.js";
import { find } from "./session.js";
import { bubble, byId, capitalised, element } from "./shared.js";

const replyText = ({ card, text }) =>
  element("p", { id: `text-${card}`, class: "text", dir: "auto" }, text || "(no reply)");

export class Batch {
  #ratings; // One for each answer that the batch needs. An `answer` is missing until it is given.
  #nodes = new Map(); // For each rating on show.

  /** Opens at the first dialogue that needs an answer. `onRate` is told each rating. */
  constructor({ ask, questions }, { dialogues, ratings }, onRate) {
    Object.assign(this, { ask, questions, dialogues, onRate });
    // A choice is asked about the first reply, and the server gives the second the opposite answer.
    this.#ratings = dialogues.map(({ cards }) =>
      (ask === "choice" ? cards.slice(0, 1) : cards).flatMap(({ card }) =>
        questions.map(({ name }) => ({ card, question: name })),
      ),
    );
    this.update(ratings);
    const first = this.#ratings.findIndex((own) => own.some(({ answer }) => !answer));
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
    for (const list of byId("work").querySelectorAll(".cards")) list.replaceChildren();
    this.#nodes = new Map();
    const draw = { grade: this.#drawGrades, rubric: this.#drawRubric, choice: this.#drawChoice };
    draw[this.ask].call(this, cards, this.#ratings[position]);
    for (const rating of this.#nodes.keys()) this.#mark(rating);
    scrollTo(0, 0);
    byId("position").focus();
  }

  /** Takes in the answers that were given in another tab or browser. */
  update(saved) {
    for (const rating of this.#ratings.flat()) {
      const answer = find(saved, rating)?.answer;
      if (rating.answer === answer) continue;
      rating.answer = answer;
      if (this.#nodes.has(rating)) this.#mark(rating);
    }
  }

  #drawGrades(cards, ratings) {
    byId("asked").textContent = this.questions[0].text;
    cards.forEach((card, index) => {
      const grip = element("span", { class: "grip", "aria-hidden": true });
      const node = element("li", { class: "card" }, grip, replyText(card));
      this.#addAnswers(node, ratings[index], `text-${card.card}`);
      draggable(node, (zone) => this.#rate(ratings[index], zone.dataset.answer));
    });
  }

  #drawRubric(cards, ratings) {
    for (const [index, card] of cards.entries()) {
      const own = ratings.filter((rating) => rating.card === card.card);
      const questions = own.map((rating) => this.#question(rating));
      const reply = this.#reply(card, index);
      byId("replies").append(element("li", { class: "form" }, reply, ...questions));
    }
  }

  #drawChoice(cards, [rating]) {
    const replies = cards.map((card, index) => element("li", {}, this.#reply(card, index)));
    const question = element("li", { class: "form" }, this.#question(rating));
    byId("replies").append(...replies, question);
  }

  #reply(card, index) {
    const name = element("h3", { class: "who" }, `Reply ${index + 1}`);
    return element("div", { class: "reply" }, name, replyText(card));
  }

  #question(rating) {
    const id = `asked-${rating.card}-${rating.question}`;
    const { text } = this.questions.find(({ name }) => name === rating.question);
    const node = element("div", { class: "question", role: "group" }, element("p", { id }, text));
    this.#addAnswers(node, rating, id);
    return node;
  }

  /** Gives the node a button and a key for each answer. `about` is the id of its label. */
  #addAnswers(node, rating, about) {
    const { labels } = this.questions.find(({ name }) => name === rating.question);
    const buttons = Object.entries(labels).map(([answer, label]) => {
      const onclick = ({ detail: clicks }) => this.#rate(rating, answer, clicks === 0);
      const attributes = { "data-answer": answer, "aria-describedby": about, onclick };
      return element("button", attributes, label);
    });
    node.append(element("div", { class: "answers" }, ...buttons));
    node.tabIndex = 0;
    node.setAttribute("aria-labelledby", about);
    node.addEventListener("keydown", (press) => {
      const answer = Object.keys(labels)[press.key - 1];
      const isPlain = !(press.ctrlKey || press.altKey || press.metaKey);
      if (answer && isPlain) this.#rate(rating, answer, true);
    });
    this.#nodes.set(rating, node);
  }

  #rate(rating, answer, byKeyboard = false) {
    rating.answer = answer;
    this.#mark(rating);
    if (byKeyboard) (this.#nodes.get(this.#unanswered[0]) ?? byId("next")).focus();
    this.onRate(rating);
  }

  get #unanswered() {
    return this.#ratings[this.position].filter(({ answer }) => !answer);
  }

  #mark(rating) {
    const node = this.#nodes.get(rating);
    if (this.ask === "grade") byId(rating.answer ?? "unrated").append(node);
    for (const button of node.querySelectorAll("button")) {
      button.ariaPressed = button.dataset.answer === rating.answer;
    }
    const left = this.#unanswered.length;
    const [verb, done] = this.ask === "grade" ? ["rate", "rated"] : ["answer", "answered"];
    byId("left").textContent = left ? `${left} still to ${verb}` : `All ${done}`;
    byId("back").disabled = this.position === 0;
    byId("next").disabled = left > 0;
    byId("next").textContent = this.isAtEnd ? "Finish" : "Next";
  }
}
