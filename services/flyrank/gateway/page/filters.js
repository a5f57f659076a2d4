// Folder, dates, kind and the user's own columns.
import * as api from "./api.js";
import { byId, make } from "./dom.js";
import { session } from "./session.js";

const [folder, column, op, value] = ["folder", "column", "op", "value"].map(byId);
const PLAIN = ["since", "until", "kind"];
let shown = null;
let suggested = null;

function set(parts) {
  const filter = { ...session.fields.filter, ...parts };
  if (JSON.stringify(filter) !== JSON.stringify(session.fields.filter)) session.change({ filter });
}

// Only what has changed is written, so that nothing half-typed is lost.
function show() {
  const filter = session.fields.filter ?? {};
  const texts = { folder: filter.folders?.join(" | ") ?? "", ...Object.fromEntries(PLAIN.map((name) => [name, filter[name] ?? ""])) };
  for (const [name, text] of Object.entries(texts)) if (text !== shown?.[name]) byId(name).value = text;
  const where = filter.where ?? [];
  if (JSON.stringify(where) !== shown?.where) {
    byId("conditions").replaceChildren(...where.map((each) => {
      const words = `${each.column} ${each.op} ${each.value ?? "(empty)"}`;
      const onclick = () => set({ where: where.filter((other) => other !== each) });
      return make("li", { dir: "auto" }, words, make("button", { className: "quiet", ariaLabel: `Remove ${words}`, onclick }, "✕"));
    }));
  }
  shown = { ...texts, where: JSON.stringify(where) };
  byId("clear-filters").hidden = !where.length && !Object.values(texts).some(Boolean);
}

export function noteColumns(columns) {
  const names = Object.keys(columns);
  byId("condition").hidden = !names.length;
  if (names.join() === [...column.options].map((option) => option.value).join()) return;
  column.replaceChildren(...names.map((name) => make("option", { value: name }, name)));
}

function addCondition() {
  const condition = { column: column.value, op: op.value, value: value.value.trim() || null };
  set({ where: [...(session.fields.filter?.where ?? []), condition] });
  value.value = "";
}

async function suggest() {
  const under = folder.value.slice(0, folder.value.lastIndexOf("/") + 1);
  if (under === suggested) return;
  suggested = under;
  const inside = (path) => api.call("GET", `v1/folders?${new URLSearchParams({ under: path })}`).then((reply) => reply.folders, () => []);
  const roots = await inside("");
  const found = (await Promise.all((under ? [under] : roots.slice(0, 10)).map(inside))).flat();
  byId("folders").replaceChildren(...[...new Set([...roots, ...found])].map((path) => make("option", { value: path })));
}

for (const name of PLAIN) byId(name).addEventListener("change", () => set({ [name]: byId(name).value.trim() || null }));
folder.addEventListener("change", () => set({ folders: folder.value.split(" | ").map((each) => each.trim()).filter(Boolean) }));
for (const name of ["focus", "input"]) folder.addEventListener(name, suggest);
byId("add-condition").addEventListener("click", addCondition);
value.addEventListener("keydown", (event) => event.key === "Enter" && addCondition());
byId("clear-filters").addEventListener("click", () => session.change({ filter: null }));
byId("filters").addEventListener("submit", (event) => event.preventDefault());
session.on("fields", show);
