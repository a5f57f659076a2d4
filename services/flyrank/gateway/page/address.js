// The search lives in the address, so that reload and Back keep it. Its labels are in its draft.
import { session } from "./session.js";

const AS_JSON = ["unwanted", "filter", "cutoff", "web", "dropped"];
const dialogs = [];
let finished = true; // the entry in the history stands, and the next words start another

function wanted() {
  const { text, filter, show, order, fold } = session.fields;
  const asJson = (value) => JSON.stringify(Array.isArray(value) && !value.length ? undefined : value || undefined);
  const own = { text, ...Object.fromEntries(AS_JSON.map((name) => [name, asJson(session.fields[name])])) };
  const edits = (session.state?.edited || filter?.new) && JSON.stringify(session.kept);
  const view = { show: show !== "all" && show, order: order !== "score" && order, fold, asking: session.asking };
  const parts = Object.entries({ ...(session.concept ? { concept: session.concept, edits } : own), ...view });
  const hash = new URLSearchParams(parts.filter(([, value]) => value)).toString();
  return location.pathname + location.search + (hash && `#${hash}`);
}

const isAsWanted = () => new URL(wanted(), location).href === location.href;

function read() {
  const given = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const fields = { fold: Boolean(given.fold), asking: Boolean(given.asking) };
  for (const name of ["concept", "text", "show", "order"]) if (given[name]) fields[name] = given[name];
  for (const name of [...AS_JSON, "edits"]) {
    try {
      if (given[name]) fields[name] = JSON.parse(given[name]);
    } catch {
      // An address that was cut short still gives its words.
    }
  }
  finished = true;
  session.start(fields);
}

export function finish() {
  finished = true;
}

export function beforeTyping() {
  if (finished && !session.concept && session.fields.text) history.pushState(null, "", wanted());
  finished = false;
}

export function startAnew(fields) {
  history.pushState(null, "", wanted());
  session.start(fields);
}

// Back closes a dialog, as it does in a phone's own apps.
export function openDialog(dialog) {
  if (dialog.open) return;
  history.pushState({ dialog: dialog.id }, "", wanted());
  dialogs.push(dialog);
  dialog.showModal();
}

// Resolves once the history is back where it was.
export async function closeDialogs() {
  while (dialogs.length) {
    const wentBack = new Promise((resolve) => addEventListener("popstate", resolve, { once: true }));
    dialogs.at(-1).close();
    await wentBack;
  }
}

addEventListener("close", (event) => dialogs.at(-1) === event.target && history.back(), true);
addEventListener("popstate", () => {
  if (!dialogs.length) return isAsWanted() || read();
  dialogs.pop().close();
  history.replaceState(history.state, "", wanted());
});

export function begin() {
  read();
  for (const name of ["fields", "state"]) session.on(name, () => isAsWanted() || history.replaceState(history.state, "", wanted()));
}
