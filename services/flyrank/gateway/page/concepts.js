// Naming a search, and the list of concepts and drafts.
import { closeDialogs, openDialog, startAnew } from "./address.js";
import * as api from "./api.js";
import { byId, counted, download, make, onPick, setText } from "./dom.js";
import { complain } from "./notices.js";
import { session } from "./session.js";

let shownName = null;

function show() {
  const concept = session.state?.concept;
  const name = concept?.name ?? "";
  if (name !== shownName) byId("name").value = shownName = name;
  setText(byId("save"), name ? "Update" : "Save");
  byId("save").disabled = byId("open-export").disabled = !session.state;
  const draft = concept?.ticks || concept?.crosses ? "Kept as a draft, under Saved." : "";
  const edits = session.state?.edited ? " Update keeps the changed words, filters or cut-off too." : "";
  setText(byId("kept"), session.hasUnsent ? "Saving…" : name ? `Every label is kept in “${name}”.${edits}` : draft);
  document.title = [name || session.fields.text, "flyrank"].filter(Boolean).join(" · ");
}

function makeEntry({ concept, name, text, ticks, crosses, changed }) {
  const title = name ?? `Draft: ${text ?? "by examples"}`;
  const facts = [counted(ticks, "tick"), counted(crosses, "cross", "crosses"), new Date(changed).toLocaleDateString()];
  const path = `v1/concepts/${concept}`;
  const action = (words, work) => make("button", { ariaLabel: `${words} ${title}`, onclick: () => work().catch(complain) }, words);
  const open = async () => {
    await closeDialogs();
    startAnew({ concept, show: name ? "matches" : "all" });
  };
  return make("li", {},
    make("button", { className: "open", dir: "auto", onclick: open }, title, make("span", { className: "faint" }, facts.join(" · "))),
    action("Download", async () => download(await (await api.send("GET", path)).blob(), `${name ?? "draft"}.jsonl`)),
    action("Delete", async () => {
      if (!confirm(`Delete “${title}” and its ${counted(ticks + crosses, "label")} for good?`)) return;
      await api.send("DELETE", path);
      if (session.concept === concept) session.start();
      await list();
    }));
}

async function list() {
  const { concepts } = await api.call("GET", "v1/concepts");
  byId("concepts").replaceChildren(...concepts.map(makeEntry));
  byId("no-concepts").hidden = concepts.length > 0;
}

byId("saving").addEventListener("submit", (event) => {
  event.preventDefault();
  session.save(byId("name").value).catch(complain);
});
byId("open-saved").addEventListener("click", () => list().then(() => openDialog(byId("saved")), complain));
onPick(byId("pick-concepts"), byId("concept-file"), ([file]) => api.call("POST", "v1/concepts", file).then(list).catch(complain));
session.on("state", show);
