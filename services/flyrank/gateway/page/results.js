// What the main grid shows: the ranking without end, the questions, or something to start from.
import { openDialog } from "./address.js";
import * as api from "./api.js";
import { byId, coalesced, setText } from "./dom.js";
import { complain } from "./notices.js";
import { PAGE, session } from "./session.js";
import { Tiles } from "./tiles.js";
import { goOn, view } from "./viewer.js";

const QUESTIONS = 6;
const [list, end, refresh, askMore] = ["grid", "end", "refresh", "ask-more"].map(byId);

export const grid = new Tiles(list, { open: view, unfold, ranOut });

let shown = null; // the ranking that the grid continues
let offset = 0; // of its next page; null at its end
let fresh = true; // the user has asked something else, so every tile may move
let pointing = false;
let items = null; // in the collection
let asked = false; // the questions have run out
let isSample = false;
let focusNext = false;

// While someone is at work in the grid, or far down in it, what is on the screen stays.
const isHeld = () => pointing || scrollY > 100 || list.querySelector(":focus-visible") || document.querySelector("dialog[open]");

function rank() {
  const { ranking } = session;
  if (ranking === shown && !fresh) return;
  if (!ranking || ranking.error) {
    shown = ranking;
    refresh.hidden = true;
    if (!ranking && !session.isBlank) return;
    if (!isSample) grid.show([]);
    explain();
    if (session.isBlank) showSample();
    return;
  }
  if (session.asking) return ask();
  isSample = false;
  [shown, offset] = [ranking, ranking.results.length ? PAGE : null];
  if (fresh || !isHeld()) showAfresh();
  else showBelow();
  // Until the last keystroke has its answer, each ranking is a first one.
  if (session.isCurrent || !ranking.settled) fresh = false;
  if (focusNext && !fresh) focusResults();
  explain();
  extend();
}

// Not before they answer what has been typed, or a quick key would label something else.
export function focusResults() {
  focusNext = fresh && !session.isBlank;
  if (!focusNext) grid.focus(grid.results.findIndex((result) => !session.labelOf(result.item)));
}

function showAfresh() {
  refresh.hidden = true;
  scrollTo(0, 0);
  grid.show(shown.results);
}

// The new ranking takes over below the screen's edge.
function showBelow() {
  const edge = [...list.children].findIndex((tile) => tile.getBoundingClientRect().top > innerHeight);
  const newer = new Map(shown.results.map((result) => [result.item, result]));
  const held = grid.results.slice(0, edge < 0 ? undefined : edge);
  refresh.hidden = held.every((result, place) => result.item === shown.results[place]?.item);
  grid.show(held.map((result) => newer.get(result.item) ?? { ...result, stale: true, more: 0 }));
  append(shown.results);
}

function append(results, grown = {}) {
  const there = new Set(grid.results.map((result) => result.item));
  const before = grid.results.map((result) => (result.item in grown ? { ...result, more: grown[result.item] } : result));
  grid.show([...before, ...results.filter((result) => !there.has(result.item))]);
}

export function showNewest() {
  if (refresh.hidden) return;
  const hadFocus = list.contains(document.activeElement) || document.activeElement === refresh;
  offset = PAGE;
  showAfresh();
  if (hadFocus) grid.focus(grid.results.findIndex((result) => !session.labelOf(result.item)), { preventScroll: true });
  extend();
}

const isNearEnd = (marker) => marker.getBoundingClientRect().top < 2 * innerHeight;

const extend = coalesced(async () => {
  // A first page that is not full is all that there is, and asking would only freeze its order.
  const goesOn = () => shown?.settled && shown === session.ranking && shown.results.length === PAGE;
  while (offset !== null && goesOn() && !session.asking && isNearEnd(end)) {
    const [ranking, from] = [shown, offset];
    try {
      const place = new URLSearchParams({ revision: ranking.revision, offset: from, limit: PAGE });
      const page = await api.call("GET", `v1/queries/${ranking.query}/results?${place}`);
      if (shown !== ranking || offset !== from) continue;
      offset = page.results.length ? from + PAGE : null;
      append(page.results, page.grown);
    } catch (error) {
      return ["no_query", "not_found"].includes(error.code) || complain(error);
    }
  }
});

// The next questions are chosen as late as possible, so that the last answers count.
const ask = coalesced(async () => {
  const open = grid.results.filter((result) => !session.labelOf(result.item) && !result.passed).length;
  if (!session.asking || !session.isCurrent || (!fresh && (asked || open > 1))) return;
  const [query, startsOver] = [session.query, fresh];
  fresh = false;
  try {
    const { results } = await api.call("POST", session.path("/questions"), { count: QUESTIONS });
    if (session.query !== query || !session.asking) return;
    const count = startsOver ? 0 : grid.results.length;
    if (startsOver) grid.show([]);
    [shown, asked, isSample, refresh.hidden] = [null, !results.length, false, true];
    append(results);
    if (focusNext) grid.focus(count);
    goOn();
    focusNext = false;
    if (!session.concept) session.nudge(); // the first question has made a draft
    explain();
  } catch (error) {
    fresh ||= startsOver;
    complain(error);
  }
});

function passOver() {
  for (const result of grid.results) result.passed = true;
  ask();
}

function ranOut() {
  if (!session.asking || asked) return false;
  // Or a quick next key would overwrite the last answer.
  document.activeElement.blur();
  focusNext = true;
  passOver();
  return true;
}

export function focusQuestions() {
  focusNext = true;
}

async function showSample() {
  const { results } = await api.call("GET", "v1/sample").catch(() => ({ results: [] }));
  if (!session.isBlank) return;
  isSample = true;
  grid.show(results);
}

export function noteItems(count) {
  const before = items;
  items = count;
  if (count !== before && session.isBlank && grid.results.length < PAGE && !pointing) showSample();
  if (!count || !before) explain();
}

function explain() {
  const { filter, show } = session.fields;
  const { ranking } = session;
  let words = null;
  if (items === 0) words = ["Nothing is indexed yet", "Pictures appear here as they are indexed. Start with: flyrank serve FOLDER"];
  else if (ranking?.error && !session.isBlank) words = ["This search has failed", ranking.error.message];
  else if (!ranking || ranking.error) words = ["Name a thing, or show it", "Type a few words, drop or paste a picture, or tick one. Then tick and cross the results, and flyrank learns what you mean."];
  else if (grid.results.length) words = null;
  else if (session.asking) words = ["No questions are left", "Everything here has been asked or labelled."];
  else if (show === "labels") words = ["Nothing is labelled yet", "Tick what is right, and cross what is wrong."];
  else if (filter && show === "all") words = ["Nothing passes the filters", "Widen or clear them."];
  else words = ["No matches", "Tick a result under Best, move the cut-off, or widen the filters."];
  byId("welcome").hidden = !words;
  setText(byId("welcome-title"), words?.[0] ?? "");
  setText(byId("welcome-text"), words?.[1] ?? "");
  askMore.hidden = !session.asking || asked || !grid.results.length;
  list.classList.toggle("asking", session.asking && Boolean(ranking));
}

const members = new Tiles(byId("members"), { open: view });
let unfolded = null;

function unfold(item) {
  unfolded = { item, query: shown.query, offset: 0 };
  members.show([]);
  openDialog(byId("group"));
  showMembers();
}

const showMembers = coalesced(async () => {
  while (byId("group").open && unfolded.offset !== null && isNearEnd(byId("members-end"))) {
    const group = unfolded;
    try {
      const place = new URLSearchParams({ tile: group.item, offset: group.offset, limit: 10 * PAGE });
      const { results } = await api.call("GET", `v1/queries/${group.query}/results?${place}`);
      if (unfolded !== group) continue;
      group.offset = results.length < 10 * PAGE ? null : group.offset + results.length;
      members.show([...members.results, ...results]);
    } catch (error) {
      group.offset = null;
      complain(error);
    }
  }
});

session.on("fresh", () => {
  [fresh, pointing, asked] = [true, false, false];
});
session.on("ranking", rank);
session.on("matches", () => session.asking && ask());
list.addEventListener("pointerdown", () => {
  [pointing, fresh] = [true, false];
});
// A browser also reports a move when the page changes under a mouse that lies still.
list.addEventListener("pointermove", (event) => {
  pointing ||= Boolean(event.movementX || event.movementY);
});
list.addEventListener("pointerleave", (event) => {
  if (event.pointerType !== "mouse" || event.relatedTarget?.closest("#refresh")) return;
  pointing = false;
  if (!isHeld()) showNewest();
});
refresh.addEventListener("click", showNewest);
askMore.addEventListener("click", passOver);
byId("group").addEventListener("scroll", showMembers, { passive: true });
for (const name of ["scroll", "resize"]) addEventListener(name, extend, { passive: true });
