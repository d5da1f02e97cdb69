// Dragging by pointer events, since the browser's own drag and drop is unreliable on touch screens.

const SLACK = 5; // Pixels of movement that still count as a click.
const HOLD_MILLISECONDS = 400; // A finger that moves off the grip sooner is scrolling.
const EDGE = 48; // This near the window's top or bottom, the page scrolls.
const SCROLL_STEP = 10;

/** Lets the node be dragged, and calls `drop` with the `.zone` that it is let go over. */
export function draggable(node, drop) {
  const preventScrolling = (move) => node.classList.contains("dragged") && move.preventDefault();
  node.addEventListener("touchmove", preventScrolling, { passive: false });
  node.addEventListener("pointerdown", (down) => {
    if (down.button !== 0 || !down.isPrimary || down.target.closest("button")) return;
    const isMouse = down.pointerType === "mouse";
    if (!isMouse && !down.target.closest(".grip")) return;
    node.setPointerCapture(down.pointerId);
    const { pageX, pageY } = down;
    const done = new AbortController();
    let pointer = down;
    let zone = null;

    function follow() {
      const { clientX, clientY } = pointer;
      const [x, y] = [clientX + scrollX - pageX, clientY + scrollY - pageY];
      if (Math.hypot(x, y) > SLACK) {
        if (!isMouse && pointer.timeStamp - down.timeStamp < HOLD_MILLISECONDS) return end();
        node.classList.add("dragged");
      }
      if (!node.classList.contains("dragged")) return;
      node.style.translate = `${x}px ${y}px`;
      zone?.classList.remove("target");
      zone = document.elementsFromPoint(clientX, clientY).find((one) => one.matches(".zone"));
      zone?.classList.add("target");
    }

    function scrollAtEdges() {
      if (done.signal.aborted) return;
      const direction = (pointer.clientY > innerHeight - EDGE) - (pointer.clientY < EDGE);
      if (direction && node.classList.contains("dragged")) {
        scrollBy(0, direction * SCROLL_STEP);
        follow();
      }
      requestAnimationFrame(scrollAtEdges);
    }

    function end() {
      done.abort();
      node.classList.remove("dragged");
      node.style.translate = "";
      zone?.classList.remove("target");
    }

    const on = (name, listener) => node.addEventListener(name, listener, { signal: done.signal });
    on("pointermove", (move) => {
      pointer = move;
      follow();
    });
    on("pointerup", () => {
      end();
      if (zone) drop(zone);
    });
    on("pointercancel", end);
    scrollAtEdges();
  });
}
