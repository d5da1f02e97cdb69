// A press moves the focus, or replaces what was under it, so the second half of a double press would
// land on something that the rater has not read: the next reply, question, dialogue or page.

const DOUBLE_MILLISECONDS = 500;
const DOUBLE_PIXELS = 40;

/** Makes a double tap or a double click on any button count once. */
export function ignoreDoubleTaps() {
  let first = null;
  const isNear = ({ x, y }) => first && Math.hypot(x - first.x, y - first.y) < DOUBLE_PIXELS;

  function onClick(click) {
    if (!click.detail || !click.target.closest("button, a")) return; // A key press has no count.
    // A mouse's count follows the person's own setting for the speed of a double click.
    const isCounted = click.pointerType === "mouse" && click.detail > 1;
    if (isCounted || (isNear(click) && click.timeStamp - first.timeStamp < DOUBLE_MILLISECONDS)) {
      click.preventDefault();
      click.stopPropagation();
    } else {
      first = click;
    }
  }

  addEventListener("click", onClick, { capture: true });
  addEventListener("pointerdown", (down) => isNear(down) || (first = null));
}

/** Makes a key that answers or presses a button count once, if it is held or quickly repeated. */
export function ignoreDoubleKeys() {
  let first = null;

  function onKey(press) {
    const { key, target, repeat, timeStamp } = press;
    const acts = /^(\d|Enter)$/.test(key) || (key === " " && target.closest("button"));
    const isQuick = key === first?.key && timeStamp - first.timeStamp < DOUBLE_MILLISECONDS;
    if (acts && (repeat || isQuick) && !target.closest("input")) {
      press.preventDefault();
      press.stopPropagation();
    } else {
      first = press;
    }
  }

  addEventListener("keydown", onKey, { capture: true });
  addEventListener("pointerdown", () => (first = null));
}
