// The one place where the user is told of trouble.
import { byId, setText } from "./dom.js";

const box = byId("notice");
const notices = new Map();
let dismissed = "";

export function tell(about, ...lines) {
  notices.set(about, lines.filter(Boolean));
  const words = [...new Set([...notices.values()].flat())].join("\n");
  if (words !== dismissed) dismissed = "";
  box.hidden = !words || words === dismissed;
  // An open dialog hides all that is outside it.
  const home = [...document.querySelectorAll("dialog[open]")].find((each) => each.contains(document.activeElement));
  if (words && box.parentNode !== (home ?? document.body)) (home ?? document.body).append(box);
  setText(box.firstChild, words);
}

// The status poll speaks of a server that is away, and a newer revision of what is stale.
export function complain(error) {
  if (error.code && error.code !== "stale_revision") tell("action", error.message);
  else if (!error.code && !(error instanceof TypeError)) throw error;
}

box.lastChild.addEventListener("click", () => {
  tell("action");
  dismissed = box.firstChild.textContent;
  box.hidden = true;
});
addEventListener("close", () => document.body.append(box), true);
