import * as api from "./api.js";

const PAGE = 60;
const STATUS_EVERY_MS = 1000;
const [form, text, web, grid, more, summary, notice, collection, progress] = [
  "search", "text", "web", "grid", "more", "summary", "notice", "collection", "progress",
].map((id) => document.getElementById(id));

let open = null; // the live query's id
let shown = null; // the ranking in the grid
let wanted = null; // what the server should be asked, until it has been
let sending = false;
let askedWeb = false;
let tiles = new Map();
const notices = { server: [], query: [] };

function tell(about, lines) {
  notices[about] = lines;
  const words = [...new Set([...notices.server, ...notices.query])].join(" ");
  if (notice.textContent !== words) notice.textContent = words;
  notice.hidden = !words;
}

function explain(error) {
  return error.code ? error.message : "The server cannot be reached. Trying again…";
}

function counted(count, noun) {
  return `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
}

function clock(seconds) {
  const [hours, minutes, rest] = [seconds / 3600, (seconds / 60) % 60, seconds % 60].map(Math.floor);
  const padded = (number) => String(number).padStart(2, "0");
  return `${hours ? `${hours}:${padded(minutes)}` : minutes}:${padded(rest)}`;
}

function makeTile(result) {
  const tile = document.createElement("li");
  const isMoment = result.start !== undefined;
  tile.title = result.path;
  if (result.signature) {
    const href = api.mediaUrl(result, "file") + (isMoment ? `#t=${result.start}` : "");
    const link = Object.assign(document.createElement("a"), { href, target: "_blank" });
    const image = Object.assign(new Image(), { loading: "lazy", alt: result.path.split("/").pop() });
    image.src = api.mediaUrl(result, "thumbnail");
    link.append(image);
    tile.append(link);
  } else {
    tile.textContent = result.path;
  }
  const facts = [isMoment && `${clock(result.start)}–${clock(Math.ceil(result.end))}`, result.offline && "offline"];
  const textContent = facts.filter(Boolean).join(" · ");
  if (textContent) tile.append(Object.assign(document.createElement("span"), { className: "badge", textContent }));
  return tile;
}

// Tiles are kept from one ranking to the next, so that their pictures do not load again.
function showResults(results) {
  const keyOf = (result) => [result.item, result.offline, result.path].join();
  tiles = new Map(results.map((result) => [keyOf(result), tiles.get(keyOf(result)) ?? makeTile(result)]));
  [...tiles.values()].forEach((tile, place) => {
    if (grid.children[place] !== tile) grid.insertBefore(tile, grid.children[place] ?? null);
  });
  while (grid.children.length > tiles.size) grid.lastChild.remove();
}

function show(ranking) {
  shown = ranking;
  showResults(ranking.results);
  const { used, pending, failed } = ranking.examples;
  const parts = [ranking.settled ? "Settled" : "Learning…"];
  if (ranking.seconds.settled) parts[0] += ` in ${Math.ceil(ranking.seconds.settled * 1000).toLocaleString()} ms`;
  if (used + pending) parts.push(`${used} of ${counted(used + pending, "web example")}`);
  if (failed.length) parts.push(`${failed.length} failed`);
  if (web.checked && !askedWeb) parts.push("press Enter for web examples");
  summary.textContent = ranking.results.length || ranking.error ? parts.join(" · ") : "Nothing is indexed yet";
  more.hidden = !ranking.settled || ranking.results.length < PAGE;
  tell("query", ranking.error ? [ranking.error.message] : ranking.notes);
}

function clear() {
  if (open) api.close(open);
  open = shown = null;
  showResults([]);
  summary.textContent = "";
  more.hidden = true;
  tell("query", []);
}

async function watch(query) {
  try {
    for await (const ranking of api.rankings(query)) if (open === query) show(ranking);
  } catch {
    // The next status poll reports the outage, and opens the query again once it is over.
  }
  if (open === query) {
    open = null;
    wanted ??= current(askedWeb);
  }
}

function current(withWeb) {
  return { text: text.value.trim(), web: withWeb && web.checked, k: PAGE };
}

// One request at a time, always with the newest words, so that fast typing cannot queue up.
async function ask(query) {
  wanted = query;
  if (sending) return;
  sending = true;
  while (wanted) {
    const body = wanted;
    wanted = null;
    askedWeb = body.web;
    try {
      if (!body.text) clear();
      else if (open) await api.call("PATCH", `v1/queries/${open}`, body);
      else watch((open = (await api.call("POST", "v1/queries", body)).query));
    } catch (error) {
      if (error.code === "not_found") open = null;
      else tell("query", [explain(error)]);
      if (!error.code || error.code === "not_found") wanted ??= body;
      if (!error.code) break;
    }
  }
  sending = false;
}

async function showMore() {
  const before = shown;
  const place = new URLSearchParams({ revision: before.revision, offset: before.served ?? PAGE, limit: PAGE });
  try {
    const page = await api.call("GET", `v1/queries/${before.query}/results?${place}`);
    if (shown !== before) return;
    shown = { ...before, results: [...before.results, ...page.results], served: page.offset + PAGE };
    showResults(shown.results);
    more.hidden = page.results.length < PAGE;
  } catch (error) {
    if (error.code !== "stale_revision") tell("query", [explain(error)]);
  }
}

function showStatus({ items, skipped, waiting, offline, indexing }) {
  const parts = [counted(items, "item")];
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
  collection.textContent = parts.join(" · ");
  tell("server", [
    ...(indexing?.problem ? [indexing.problem] : []),
    ...offline.slice(0, 3).map((away) => `${away.path} ${away.reason}: ${counted(away.files, "file")} offline.`),
    ...Object.entries(waiting).map(([reason, count]) => `${counted(count, "file")} skipped; each ${reason}`),
  ]);
}

async function pollStatus() {
  try {
    showStatus(await api.call("GET", "v1/status"));
    if (wanted) ask(wanted);
  } catch (error) {
    tell("server", [explain(error)]);
  }
  setTimeout(pollStatus, STATUS_EVERY_MS);
}

// Half-typed words stay on this machine: only Enter, or the switch itself, asks the web.
text.addEventListener("input", () => ask(current(false)));
web.addEventListener("change", () => ask(current(true)));
form.addEventListener("submit", (event) => {
  event.preventDefault();
  ask(current(true));
});
more.addEventListener("click", showMore);
addEventListener("pagehide", clear);
addEventListener("pageshow", () => ask(current(false)));
pollStatus();
