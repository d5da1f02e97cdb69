// Talks to the server for one rater, and keeps what must outlive a reload or a lost connection.

import { callUntilAnswered } from "./shared.js";

const KEY_LETTERS = "bcdfghjkmnpqrstv"; // Sixteen, so that a random byte favours none.

function newKey() {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return Array.from(bytes, (byte) => KEY_LETTERS[byte % KEY_LETTERS.length]).join("");
}

export const cardsOf = (view) => view.dialogues?.flatMap((dialogue) => dialogue.cards) ?? [];

/** Each action resolves to the server's view, once it holds every grade given in this browser. */
export class Session {
  #queue = Promise.resolve(); // One action at a time.
  #view;

  /** `report` is told "saving", "saved" or "offline". */
  constructor(study, rater, platformId, report) {
    Object.assign(this, { report, sender: { study, rater, platform_id: platformId } });
    this.name = JSON.stringify([study, rater.toLowerCase(), platformId]);
    // Pages of format 1 did not name the study, so their grades wait until their key is known.
    const old = recall(JSON.stringify([location.pathname, rater, platformId]));
    if (!this.kept) this.#keep(old ?? { key: newKey(), unsaved: {} });
  }

  /** The key, and the grades that the server has not acknowledged. All tabs share them. */
  get kept() {
    return recall(this.name);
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
    await this.resume(); // Forgets any grades that are left from another study.
    return this.#act("api/start");
  }

  another() {
    return this.#act("api/another");
  }

  rate(card, grade) {
    this.#keep({ ...this.kept, unsaved: { ...this.kept.unsaved, [card]: grade } });
    this.report("saving");
    return this.#act();
  }

  finish() {
    return this.#act(null, this.#view.batch);
  }

  #act(path, batchToFinish) {
    const act = async () => {
      if (path) this.#view = await this.#post(path);
      if (this.#view.status === "new") this.#keep({ ...this.kept, unsaved: {} });
      await this.#save(batchToFinish);
      this.report("saved");
      return this.#view;
    };
    return (this.#queue = this.#queue.then(act, act));
  }

  /** The server ignores a request whose revision is out of date, so this may take several. */
  async #save(batchToFinish) {
    while (this.#view.status === "open") {
      const { revision, batch } = this.#view;
      const { unsaved } = this.kept;
      const waiting = cardsOf(this.#view).filter(({ card }) => unsaved[card]);
      const finish = batch === batchToFinish;
      if (!waiting.length && !finish) return;
      const grades = Object.fromEntries(waiting.map(({ card }) => [card, unsaved[card]]));
      this.#view = await this.#post("api/ratings", { grades, finish, revision });
      const kept = this.kept;
      for (const { card, grade } of cardsOf(this.#view)) {
        if (grade === grades[card] && grade === kept.unsaved[card]) delete kept.unsaved[card];
      }
      this.#keep(kept);
    }
  }

  #post(path, fields) {
    const body = { ...this.sender, key: this.kept.key, ...fields };
    return callUntilAnswered(path, body, () => this.report("offline"));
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
