// Talks to the server for one rater, and keeps what must outlive a reload or a lost connection.

import { callUntilAnswered } from "./shared.js";

const KEY_LETTERS = "bcdfghjkmnpqrstv"; // Sixteen, so that a random byte favours none.
const MOST_IN_A_REQUEST = 1000; // The server limits a request's size.

function newKey() {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return Array.from(bytes, (byte) => KEY_LETTERS[byte % KEY_LETTERS.length]).join("");
}

/** Finds the rating that answers the same question about the same card. */
export const find = (ratings, { card, question }) =>
  ratings.find((one) => one.card === card && one.question === question);

/** Each action resolves to the server's view, once it holds every rating given in this browser. */
export class Session {
  #queue = Promise.resolve(); // One action at a time.
  #view;
  #clockError; // In seconds. Only the server's clock can order the ratings of two devices.

  /** `report` is told "saving", "saved" or "offline". */
  constructor(study, rater, platformId, report) {
    Object.assign(this, { report, sender: { study, rater, platform_id: platformId } });
    this.name = JSON.stringify([study, rater.toLowerCase(), platformId]);
    // Pages of format 1 did not name the study, so their grades wait until their key is known.
    const old = recall(JSON.stringify([location.pathname, rater, platformId]));
    const { key, pending = [], unsaved = {} } = this.kept ?? old ?? { key: newKey() };
    // Pages before format 4 kept `unsaved`, with a grade for each card and no time.
    for (const [card, answer] of Object.entries(unsaved)) {
      pending.push({ card: Number(card), question: "grade", answer, given: 1 });
    }
    this.#keep({ key, pending });
  }

  /** The key, and the ratings that the server has not acknowledged. All tabs share them. */
  get kept() {
    return recall(this.name);
  }

  /** Whether this browser holds a newer answer than the batch was finished with. */
  get hasLateChanges() {
    return this.kept.pending.some((one) => {
      const saved = find(this.#view.ratings, one);
      return saved && one.given > saved.given && one.answer !== saved.answer;
    });
  }

  resume() {
    return this.#act("api/resume");
  }

  /** Takes over the key of another browser, if the server knows it. */
  async resumeWith(code) {
    const key = code.toLowerCase().replace(/[^a-z\d]/g, "");
    const view = key.length >= 16 && (await this.#post("api/resume", { key }));
    if (!view || view.status === "new") {
      throw new Error("That resume code does not belong to this rater id. Check them both.");
    }
    this.#keep({ ...this.kept, key });
    return this.resume();
  }

  /** Tells the server that the rater consents. */
  async start() {
    await this.resume(); // Forgets any ratings that are left from another study.
    return this.#act("api/start");
  }

  another() {
    return this.#act("api/another");
  }

  /** Takes a card, a question and an answer. */
  rate(rating) {
    const { key, pending } = this.kept;
    const replaced = [find(pending, rating), find(this.#view.ratings, rating)];
    // The clock is known only roughly, and a correction must come after what it corrects.
    const after = replaced.map((one) => (one?.given ?? 0) + 0.001);
    const given = Math.max(Date.now() / 1000 - this.#clockError, ...after);
    const others = pending.filter((one) => one !== replaced[0]);
    this.#keep({ key, pending: [...others, { ...rating, given }] });
    this.report("saving");
    return this.#act();
  }

  finish() {
    return this.#act(null, this.#view.batch);
  }

  #act(path, batchToFinish) {
    const act = async () => {
      if (path) this.#view = await this.#post(path);
      if (this.#view.status === "new") this.#keep({ ...this.kept, pending: [] });
      await this.#save(batchToFinish);
      this.report("saved");
      return this.#view;
    };
    return (this.#queue = this.#queue.then(act, act));
  }

  /** The server ignores a request whose revision is out of date, so this may take several. */
  async #save(batchToFinish) {
    while (this.#view.status === "open") {
      const { revision, batch, dialogues, ratings: saved } = this.#view;
      const { key, pending: all } = this.kept;
      const pending = all.filter((one) => one.given > (find(saved, one)?.given ?? 0));
      if (pending.length < all.length) this.#keep({ key, pending });
      const cards = dialogues.flatMap((dialogue) => dialogue.cards.map(({ card }) => card));
      const waiting = pending.filter(({ card }) => cards.includes(card));
      const ratings = waiting.slice(0, MOST_IN_A_REQUEST);
      const finish = batch === batchToFinish && ratings.length === waiting.length;
      if (!ratings.length && !finish) return;
      this.#view = await this.#post("api/ratings", { ratings, finish, revision });
    }
  }

  async #post(path, fields) {
    const body = { ...this.sender, key: this.kept.key, ...fields };
    const view = await callUntilAnswered(path, body, () => this.report("offline"));
    if (view.now) this.#clockError = Date.now() / 1000 - view.now;
    return view;
  }

  // A page in another site's frame may be denied storage. Its history still outlives a reload.
  #keep(kept) {
    try {
      localStorage.setItem(this.name, JSON.stringify(kept));
    } catch {
      history.replaceState({ [this.name]: kept }, "");
    }
  }
}

function recall(name) {
  try {
    return history.state?.[name] ?? JSON.parse(localStorage.getItem(name));
  } catch {
    return null;
  }
}
