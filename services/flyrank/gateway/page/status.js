// How the search and the collection are doing. The poll also finds a server that has come back.
import * as api from "./api.js";
import { byId, counted, make, setText, showFacts } from "./dom.js";
import { noteCollection } from "./exports.js";
import { noteColumns } from "./filters.js";
import { tell } from "./notices.js";
import * as outbox from "./outbox.js";
import { noteItems } from "./results.js";
import { session } from "./session.js";

const EVERY_MS = 1000;
const milliseconds = (seconds) => `${(seconds * 1000).toLocaleString(undefined, { maximumFractionDigits: seconds < 0.01 ? 1 : 0 })} ms`;
let indexed = "";

function showRanking() {
  const { ranking } = session;
  const parts = [];
  if (ranking && !ranking.error) {
    const { used, pending, failed } = ranking.examples;
    parts.push(ranking.settled ? `Settled in ${milliseconds(ranking.seconds.settled)}` : "Learning…");
    if (used + pending) parts.push(pending ? `${used} of ${counted(used + pending, "example")}` : counted(used, "example"));
    if (failed.length) parts.push(`${failed.length} failed`);
  }
  if (byId("web").checked && !session.fields.web && session.fields.text) parts.push("press Enter for web examples");
  setText(byId("summary"), parts.join(" · ") || indexed);
  const stages = Object.entries(ranking?.seconds ?? {});
  showFacts(byId("timings"), stages.map(([stage, seconds]) => [stage.replaceAll("_", " "), milliseconds(seconds)]));
}

function showStatus({ items, skipped, waiting, offline, indexing, columns, settings, provider, model, reads_text }) {
  session.needsWeb = byId("unwanted").hidden = Boolean(model) && !reads_text;
  const [parts, progress] = [[counted(items, "item")], byId("progress")];
  if (skipped) parts.push(`${skipped.toLocaleString()} skipped`);
  progress.hidden = !indexing?.running;
  if (indexing?.running && indexing.total) {
    parts.push(`indexing ${indexing.done.toLocaleString()} of ${indexing.total.toLocaleString()}`);
    const left = indexing.seconds_left;
    if (left) parts.push(left < 90 ? `${Math.ceil(left)} s left` : `${Math.round(left / 60)} min left`);
    progress.value = indexing.done / indexing.total;
  } else if (indexing?.running) {
    parts.push("looking for pictures");
    progress.removeAttribute("value");
  }
  setText(byId("collection"), parts.join(" · "));
  indexed = indexing?.running ? "Indexing…" : "";
  const troubles = [
    ...offline.slice(0, 3).map((away) => `${away.path} ${away.reason}: ${counted(away.files, "file")} offline.`),
    ...Object.entries(waiting).map(([reason, count]) => `${counted(count, "file")} skipped; each ${reason}`),
  ];
  if (byId("troubles").textContent !== troubles.join("")) byId("troubles").replaceChildren(...troubles.map((each) => make("li", {}, each)));
  tell("server", indexing?.problem);
  byId("provider").title = `${provider} gets your words, and the search learns from the images it finds`;
  noteItems(items);
  noteColumns(columns);
  noteCollection(settings.FLYRANK_COLLECTION);
  if (!session.ranking) showRanking();
}

export async function poll() {
  try {
    showStatus(await api.call("GET", "v1/status"));
    if (!session.isCurrent || !session.query) session.flush();
    outbox.deliver();
  } catch (error) {
    const unsent = session.hasUnsent || !outbox.isEmpty() ? " Your last labels wait here, so keep this page open." : "";
    tell("server", error.code ? error.message : `The server cannot be reached. Reconnecting…${unsent}`);
  }
  setTimeout(poll, EVERY_MS);
}

session.on("ranking", showRanking);
session.on("fields", showRanking);
