// The search box, the toolbar and the keys. The other modules each wire up their own part.
import { beforeTyping, begin, finish, startAnew } from "./address.js";
import "./concepts.js";
import { byId, isTyping } from "./dom.js";
import "./examples.js";
import "./matches.js";
import { tell } from "./notices.js";
import { focusQuestions, focusResults, grid, showNewest } from "./results.js";
import { session } from "./session.js";
import { poll } from "./status.js";
import { returnTo } from "./viewer.js";

const [text, unwanted, web, order, fold] = ["text", "unwanted", "web", "order", "fold"].map(byId);
const words = () => text.value.trim() || null;
const unwantedWords = () => unwanted.value.split(/[,，、]/).map((each) => each.trim()).filter(Boolean);
let replacesAll = false;
let editing = null; // one step of undo takes back a whole run of typing

function show() {
  const { fields, asking } = session;
  if (words() !== fields.text) text.value = fields.text ?? "";
  if (unwantedWords().join() !== fields.unwanted.join()) unwanted.value = fields.unwanted.join(", ");
  web.checked ||= fields.web;
  for (const mode of document.getElementsByName("mode")) mode.checked = mode.value === (asking ? "ask" : fields.show);
  Object.assign(order, { value: fields.order, disabled: asking });
  Object.assign(fold, { checked: fields.fold, disabled: asking });
  byId("undo").disabled = !session.canUndo;
}

// Half-typed words stay on this machine: only Enter, or the switch itself, asks the web.
function type(event) {
  if (session.needsWeb && words()) return;
  if (words() === session.fields.text && unwantedWords().join() === session.fields.unwanted.join()) return;
  // Other words altogether are another search, and must not teach the saved one.
  if (event.target === text && session.state?.concept?.name && session.fields.text && (replacesAll || !words())) {
    return startAnew({ text: words() });
  }
  beforeTyping();
  const change = { text: words(), unwanted: unwantedWords(), ...(event.target === text && { web: false }) };
  session.change(change, { undoes: editing === event.target ? null : undefined });
  editing = event.target;
}

function stopTyping() {
  editing = null;
  finish();
}

function askWeb() {
  const wanted = web.checked && Boolean(words());
  if (session.needsWeb && words() && !wanted && !session.fields.web) {
    return tell("action", "This model reads no text. Turn on Web examples to search by words.");
  }
  if (session.needsWeb && (words() !== session.fields.text || !wanted)) return session.change({ text: wanted ? words() : null, web: wanted });
  // With nothing to change, this tries failed examples again.
  session.change(wanted === session.fields.web ? {} : { web: wanted }, { undoes: null });
}

function look(view) {
  session.change(view, { undoes: null });
}

function undo() {
  const item = session.undo();
  if (item) returnTo(item);
  if (item && byId("grid").contains(document.activeElement)) grid.focusItem(item);
}

function enterGrid() {
  if (!byId("grid").contains(document.activeElement)) focusResults();
}

for (const input of [text, unwanted]) {
  input.addEventListener("input", type);
  input.addEventListener("blur", stopTyping);
  input.addEventListener("keydown", (event) => {
    if (event.key !== "ArrowDown" || event.isComposing) return;
    event.preventDefault();
    focusResults();
  });
}
text.addEventListener("beforeinput", () => (replacesAll = text.selectionEnd - text.selectionStart === text.value.length));
byId("search").addEventListener("submit", (event) => {
  event.preventDefault();
  stopTyping();
  askWeb();
});
web.addEventListener("change", askWeb);
byId("modes").addEventListener("change", ({ target }) => {
  session.asking = target.value === "ask";
  if (session.asking && !target.matches(":focus-visible")) focusQuestions();
  look(["all", "ask"].includes(target.value) ? { show: "all", order: "score" } : { show: target.value });
});
order.addEventListener("change", () => {
  const { show } = session.fields;
  look({ order: order.value, show: show === "all" && order.value !== "score" ? "matches" : show });
});
fold.addEventListener("change", () => look({ fold: fold.checked }));
byId("undo").addEventListener("click", undo);
byId("new-search").addEventListener("click", () => {
  startAnew();
  text.focus();
});
byId("toggle-panel").addEventListener("click", ({ target }) => {
  target.ariaExpanded = target.ariaExpanded !== "true";
  if (target.ariaExpanded === "true") byId("panel").focus();
});
addEventListener("keydown", (event) => {
  if (event.defaultPrevented || isTyping(event) || event.altKey) return;
  const command = event.ctrlKey || event.metaKey;
  const keys = document.querySelector("dialog[open]") ? { u: undo } : { u: undo, r: showNewest, "/": () => text.focus(), y: enterGrid, n: enterGrid };
  const action = (command ? { z: !event.shiftKey && undo } : keys)[event.key.toLowerCase()];
  if (!action) return;
  event.preventDefault();
  action();
});
session.on("fields", show);
session.on("start", () => {
  web.checked = false;
  if (session.asking) focusQuestions();
});
begin();
poll();
