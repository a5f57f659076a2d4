// Small helpers. Text only ever becomes text nodes, so no name or title can become markup.

export const byId = (id) => document.getElementById(id);

export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  if (tag === "button") element.type = "button";
  element.append(...children.filter(Boolean));
  return element;
}

// Moves no child that is already in its place, so focus and loaded pictures stay.
export function arrange(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let place = parent.firstElementChild;
  for (const child of children) {
    if (child === place) place = place.nextElementSibling;
    else parent.insertBefore(child, place);
  }
}

// A screen reader announces every change, even to the same words.
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export function showFacts(list, facts) {
  const known = facts.filter(([, value]) => value !== undefined && value !== null);
  list.replaceChildren(...known.flatMap(([name, value]) => [make("dt", {}, name), make("dd", { dir: "auto" }, `${value}`)]));
}

export function counted(count, noun, plural = `${noun}s`) {
  return `${count.toLocaleString()} ${count === 1 ? noun : plural}`;
}

export function span({ start, end }) {
  const padded = (number) => String(number).padStart(2, "0");
  const clock = (seconds) => {
    const [hours, minutes, rest] = [seconds / 3600, (seconds / 60) % 60, seconds % 60].map(Math.floor);
    return `${hours ? `${hours}:${padded(minutes)}` : minutes}:${padded(rest)}`;
  };
  return typeof start === "number" ? `${clock(start)}–${clock(Math.ceil(end))}` : undefined;
}

export const lastPart = (path) => path.split("/").pop();

export const isTyping = (event) => event.target.matches("select, input:not([type=checkbox], [type=radio], [type=range])");

export function onPick(button, input, take) {
  button.addEventListener("click", () => input.click());
  input.addEventListener("change", () => {
    const files = [...input.files];
    input.value = "";
    if (files.length) take(files);
  });
}

export function download(blob, name) {
  const href = URL.createObjectURL(blob);
  make("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

// Runs one at a time, and once more if it was asked for meanwhile.
export function coalesced(work) {
  let running = false;
  let again = false;
  return async () => {
    again = true;
    if (running) return;
    running = true;
    try {
      while (again) {
        again = false;
        await work();
      }
    } finally {
      running = false;
    }
  };
}
