// The number of matches, the cut-off, and what is new.
import * as api from "./api.js";
import { byId, setText } from "./dom.js";
import { complain } from "./notices.js";
import { session } from "./session.js";

const [slider, count, onlyNew] = ["cutoff", "count", "new"].map(byId);
const BASES = { guess: "a guess", labels: "learnt from your labels", user: "at your cut-off" };

function about(number) {
  return `about ${Number(number.toPrecision(2)).toLocaleString()}`;
}

function show() {
  const { matches } = session;
  const amount = (number) => (matches.exact ? number.toLocaleString() : about(number));
  setText(count, matches ? amount(matches.count) : "–");
  setText(byId("basis"), matches ? `of ${matches.total.toLocaleString()}, ${BASES[matches.basis]}` : "");
  setText(byId("cutoff-note"), matches?.note ?? "");
  setText(byId("toggle-panel"), `${matches ? `${amount(matches.count)} ${matches.count === 1 ? "match" : "matches"} · ` : ""}Teach, filter, save`);
  const levels = matches?.levels ?? [];
  Object.assign(slider, { disabled: !levels.length, max: levels.length - 1, ariaValueText: `${count.textContent} matches` });
  slider.value = Math.max(levels.findLastIndex(({ cutoff }) => cutoff >= (matches.cutoff ?? Infinity)), 0);
  byId("reset-cutoff").hidden = matches?.basis !== "user";
  onlyNew.checked = Boolean(session.fields.filter?.new);
  byId("new-label").hidden = byId("seen").hidden = !matches?.new && !onlyNew.checked;
  setText(byId("new-count"), `Only the ${matches?.new ? amount(matches.new) : ""} new`);
}

slider.addEventListener("input", () => setText(count, about(session.matches.levels[slider.value].count)));
slider.addEventListener("change", () => session.change({ cutoff: session.matches.levels[slider.value].cutoff }, { fresh: false }));
byId("reset-cutoff").addEventListener("click", () => {
  slider.focus();
  session.change({ cutoff: null }, { fresh: false });
});
onlyNew.addEventListener("change", () => session.change({ filter: { ...session.fields.filter, new: onlyNew.checked } }));
byId("seen").addEventListener("click", async () => {
  try {
    await api.call("PATCH", `v1/concepts/${session.concept}`, { seen: true });
    session.change({ filter: { ...session.fields.filter, new: false } }, { undoes: null });
  } catch (error) {
    complain(error);
  }
});
session.on("matches", show);
