// Who the link says that the rater is.

const parameters = new URLSearchParams(location.search);
// A platform's own placeholder, left unfilled, would make one rater of everyone.
const isFilled = (value) => value && !/^(\{\{?%|\$\{)/.test(value);
const read = (...names) => names.map((name) => parameters.get(name)?.trim()).find(isFilled) ?? "";

export const rater = read("PROLIFIC_PID", "rater");
export const platformId = read("SESSION_ID");
export const isProlific = Boolean(read("PROLIFIC_PID", "SESSION_ID"));

/** Puts a typed id in the address, so that a reload finds the batch again. */
export function remember(typed) {
  parameters.set("rater", typed);
  history.replaceState(history.state, "", `?${parameters}`);
}
