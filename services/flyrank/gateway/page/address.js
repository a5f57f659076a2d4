// The search lives in the address, so that reload and Back keep it. Its labels are in its draft.
import { session } from "./session.js";

let finished = true; // the entry in the history stands, and the next words start another

function wanted() {
  const { text, unwanted, filter, cutoff, show, order, fold } = session.fields;
  const own = { text, unwanted: unwanted.length && JSON.stringify(unwanted), filter: filter && JSON.stringify(filter), cutoff };
  const view = { show: show !== "all" && show, order: order !== "score" && order, fold, asking: session.asking };
  const parts = Object.entries({ ...(session.concept ? { concept: session.concept } : own), ...view });
  const hash = new URLSearchParams(parts.filter(([, value]) => value)).toString();
  return location.pathname + location.search + (hash && `#${hash}`);
}

function read() {
  const given = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const fields = { fold: Boolean(given.fold), asking: Boolean(given.asking) };
  for (const name of ["concept", "text", "show", "order"]) if (given[name]) fields[name] = given[name];
  for (const name of ["unwanted", "filter", "cutoff"]) {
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

const dialogs = [];

addEventListener("close", (event) => dialogs.at(-1) === event.target && history.back(), true);
addEventListener("popstate", () => {
  if (!dialogs.length) return read();
  dialogs.pop().close();
  history.replaceState(history.state, "", wanted());
});

export function begin() {
  read();
  session.on("fields", () => {
    if (new URL(wanted(), location).href !== location.href) history.replaceState(history.state, "", wanted());
  });
}
