// A box over a picture, drawn by dragging or moved with the keys.
import { make } from "./dom.js";

const STEP = 0.025;
const SMALLEST = 0.01;
const within = (value, low, high) => Math.min(Math.max(value, low), high);

// Returns a function that gives left, top, right and bottom, as fractions of the picture.
export function choosePart(frame) {
  let crop;
  let corner = null;
  const box = make("div", { className: "part", tabIndex: 0, role: "application", ariaLabel: "The chosen part" });

  function set(left, top, right, bottom) {
    if (right - left < SMALLEST || bottom - top < SMALLEST) return;
    crop = [left, top, right, bottom].map((edge) => Number(within(edge, 0, 1).toFixed(4)));
    box.style.inset = [crop[1], 1 - crop[2], 1 - crop[3], crop[0]].map((edge) => `${100 * edge}%`).join(" ");
  }

  function at(event) {
    const { left, top, width, height } = frame.getBoundingClientRect();
    return [within((event.clientX - left) / width, 0, 1), within((event.clientY - top) / height, 0, 1)];
  }

  frame.onpointerdown = (event) => {
    corner = at(event);
    frame.setPointerCapture(event.pointerId);
  };
  frame.onpointerup = frame.onpointercancel = () => (corner = null);
  frame.onpointermove = (event) => {
    if (!corner) return;
    const [[x, y], [otherX, otherY]] = [at(event), corner];
    set(Math.min(x, otherX), Math.min(y, otherY), Math.max(x, otherX), Math.max(y, otherY));
  };
  box.onkeydown = (event) => {
    const way = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
    if (!way) return;
    event.preventDefault();
    const [left, top, right, bottom] = crop;
    const [x, y] = [within(way[0] * STEP, -left, 1 - right), within(way[1] * STEP, -top, 1 - bottom)];
    if (event.shiftKey) set(left, top, right + way[0] * STEP, bottom + way[1] * STEP);
    else set(left + x, top + y, right + x, bottom + y);
  };

  set(0.25, 0.25, 0.75, 0.75);
  frame.append(box);
  box.focus();
  return () => crop;
}
