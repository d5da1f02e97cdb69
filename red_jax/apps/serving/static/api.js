// Calls the API, with the key that the person typed. The key stays in the page's memory alone.

import { byId, call, element, isTransient, say } from "./shared.js";

let headers = {};
const failures = new Set(); // The elements that show an error.

/** What `/health` says, once it has answered. */
export const server = {};

export function useKey(key) {
  headers = { Authorization: `Bearer ${key.trim()}` };
}

/** Clears old errors after a success. */
export async function ask(route, body) {
  const answer = await askQuietly(route, body);
  for (const node of failures) say(node);
  failures.clear();
  return answer;
}

/** For a request that the person did not make. It brings up the key's form if one is needed. */
export async function askQuietly(route, body) {
  try {
    const answer = await call(`v1/${route}`, body, { headers });
    byId("unlock").hidden = true;
    return answer;
  } catch (error) {
    if (error.timedOut) error.message = "The server took too long. Your text is still here.";
    if (error.status === 401) {
      byId("unlock").hidden = false;
      error.message = "Enter the right API key above, and try again.";
    }
    throw error;
  }
}

/** Shows an error until any request succeeds. */
export function showFailure(node, error, retry) {
  showLastingFailure(node, error, retry);
  failures.add(node);
}

/** Shows an error, with a button to `retry` if that could help. */
export function showLastingFailure(node, error, retry) {
  say(node, error.message);
  if (!retry || !isTransient(error)) return;
  node.append(element("button", { type: "button", class: "small", onclick: retry }, "Try again"));
}

/** Marks a button as busy. Unlike `disabled`, this keeps the keyboard's focus on it. */
export function setBusy(button, busy) {
  button.ariaDisabled = busy;
}

export const isBusy = (button) => button.ariaDisabled === "true";
