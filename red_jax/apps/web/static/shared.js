// What both pages use. Text only ever enters a page as a text node, never as markup.

export const byId = (id) => document.getElementById(id);

/** Returns a new element. Children are nodes, or strings that stay text. */
export function element(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

/** Shows a message in an element, or hides the element if there is none. */
export function say(node, message = "") {
  node.textContent = message;
  node.hidden = !message;
}

export const capitalised = (word) => word[0].toUpperCase() + word.slice(1);

/** One turn of a dialogue. */
export function bubble(role, name, text, ...notes) {
  return element(
    "li",
    { class: `turn ${role}` },
    element("span", { class: "who" }, name),
    element("p", { class: "text", dir: "auto" }, text),
    ...notes,
  );
}

/**
 * Gets JSON, or posts `body`. A failure throws an error with the server's message and fields, and
 * a `status` that is 0 if no answer came. `timedOut` tells whether that was after `seconds`.
 */
export async function call(path, body, { headers, seconds = 60 } = {}) {
  const waiting = new AbortController();
  const timer = setTimeout(() => waiting.abort(), seconds * 1000);
  const { signal } = waiting;
  const options = { headers: { "Content-Type": "application/json", ...headers }, signal };
  if (body) Object.assign(options, { method: "POST", body: JSON.stringify(body) });
  const response = await fetch(path, options).catch(() => null);
  const answer = await response?.json().catch(() => null);
  clearTimeout(timer);
  if (response?.ok && answer) return answer;
  const fields = answer?.error ?? { message: "The server cannot be reached." };
  const status = answer ? response.status : 0;
  throw Object.assign(new Error(), fields, { status, timedOut: signal.aborted });
}

/** Tells whether a call that failed could succeed if it were sent again. */
export const isTransient = ({ status }) => [0, 408, 429].includes(status) || status >= 500;

const PATIENCE_SECONDS = 15;
const RETRY_MILLISECONDS = 2000;

/** Calls until the server answers, which is safe because a repeated request changes nothing. */
export async function callUntilAnswered(path, body, onOffline = () => {}) {
  for (;;) {
    try {
      return await call(path, body, { seconds: PATIENCE_SECONDS });
    } catch (error) {
      if (!isTransient(error)) throw error;
      onOffline();
      await new Promise((resume) => setTimeout(resume, RETRY_MILLISECONDS));
    }
  }
}

// A number that is no part of a word, a web address or opening hours, and the words that make it
// one for text messages.
const PHONE = new RegExp(
  String.raw`(?<verb>\bcall or text |\btext (?:(?<keyword>\w+) to |\w+ on )?)?` +
    String.raw`(?<number>(?:\+|\(\d+\) ?)?\b\d+(?:(?:[ ,-]| ?\(\d+\) ?)\d+)*)\b` +
    String.raw`(?![.:/-]\w| days| hours)`,
  "gi",
);
const SITE = /^[\w-]+(\.[\w-]+)*\.[a-z]{2,}(\/\S*)?$/i;

const site = (href, text) => element("a", { href, target: "_blank" }, text);

/** Returns a text as nodes, with a `tel:` or `sms:` link for each number that is `wanted`. */
export function dialable(text, wanted = () => true) {
  const nodes = [];
  let end = 0;
  for (const match of text.matchAll(PHONE)) {
    const { number } = match.groups;
    // "9-17" is opening hours, and "1,000" is an amount.
    if (!/\d{3}|(\d\D*){6}/.test(number) || number.includes(",") || !wanted(number)) continue;
    nodes.push(text.slice(end, match.index), ...phoneLinks(match.groups));
    end = match.index + match[0].length;
  }
  return [...nodes, text.slice(end)];
}

function phoneLinks({ verb, keyword, number }) {
  const digits = number.replace(/\(0\)|[^\d+]/g, "");
  const link = (href, text, name = text) => element("a", { href, "aria-label": name }, text);
  const [tel, sms] = [`tel:${digits}`, `sms:${digits}${keyword ? `?body=${keyword}` : ""}`];
  if (!verb) return [link(tel, number)];
  if (!/^call/i.test(verb)) return [link(sms, verb + number)];
  const [call, or, text] = verb.split(" ");
  return [`${call} ${or} `, link(sms, text, `${text} ${number}`), " ", link(tel, number)];
}

/** One helpline, as an item of a list. */
export function helpline({ name, contact, url }) {
  const how = SITE.test(contact) ? [site(url ?? `https://${contact}`, contact)] : dialable(contact);
  const who = url && !SITE.test(contact) ? site(url, name) : name;
  return element("li", { class: "helpline" }, who, ": ", element("strong", {}, ...how));
}

/** Fills the page's #emergency and #helplines with the operator's country's. */
export async function showHelplines() {
  const { emergency, helplines } = await callUntilAnswered("helplines");
  byId("emergency").replaceChildren(...dialable(emergency));
  byId("helplines").replaceChildren(...helplines.map(helpline));
}
