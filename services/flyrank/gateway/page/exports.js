// Plain signed links, so that a browser streams even a huge export straight to the disk.
import { openDialog } from "./address.js";
import * as api from "./api.js";
import { byId, download, setText } from "./dom.js";
import { complain } from "./notices.js";
import { session } from "./session.js";

const [dialog, form] = ["export", "export-choice"].map(byId);
let collection = "";

export function noteCollection(folder) {
  collection = folder;
}

function update() {
  if (!session.state) return;
  const [show, fold] = [form.show.value, form.fold.checked];
  const onlyMatches = show === "all" && form.only.checked;
  const limit = Math.max(Math.floor(form.limit.value), 1);
  const order = show === "all" ? "score" : session.fields.order;
  const wanted = { show: onlyMatches ? "matches" : show, fold, order, ...(show === "all" && { limit }), signature: session.state.signature };
  for (const link of dialog.querySelectorAll("[data-format]")) {
    link.href = session.path(`/export?${new URLSearchParams({ format: link.dataset.format, ...wanted })}`);
    link.download = "";
  }
  const quoted = `'${collection.replaceAll("'", "'\\''")}'`;
  const options = [{ all: `-k ${limit}`, labels: "--labelled" }[show], onlyMatches && "--matches", fold && "--fold", session.fields.filter?.new && "--new"];
  const words = ["flyrank export FOLDER --copy --concept", session.concept, ...options, "--collection", quoted];
  setText(byId("command"), words.filter(Boolean).join(" "));
  // The command reads what is stored, so it must be what is shown.
  byId("command-hint").hidden = !session.concept || session.state.edited;
}

byId("open-export").addEventListener("click", () => {
  form.fold.checked = session.fields.fold;
  update();
  openDialog(dialog);
});
form.addEventListener("input", (event) => {
  if ([form.limit, form.only].includes(event.target)) form.show.value = "all";
  update();
});
form.addEventListener("submit", (event) => event.preventDefault());
byId("weights").addEventListener("click", async () => {
  try {
    download(await (await api.send("GET", session.path("/weights"))).blob(), "flyrank-weights.json");
  } catch (error) {
    complain(error);
  }
});
session.on("state", () => dialog.open && update());
