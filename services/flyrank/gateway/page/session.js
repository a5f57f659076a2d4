// The search that the user is making, kept in step with one live query on the server.
//
// Events: "fields" (the user or a concept changed them), "ranking", "state" (labels, concept),
// "matches", "start" (of another search), and "fresh" (the next ranking answers another question).
import * as api from "./api.js";
import { coalesced } from "./dom.js";
import { complain, tell } from "./notices.js";
import * as outbox from "./outbox.js";

export const PAGE = 60;
const KEPT = { text: null, unwanted: [], web: false, dropped: [], filter: null, cutoff: null };
const VIEW = { show: "all", order: "score", fold: false };
const LABELLING = ["tick", "cross", "clear"];

const isLabelling = ({ change }) => LABELLING.some((name) => name in change);

// Each field from the last of these that has it.
function fieldsOf(...layers) {
  const all = Object.assign({}, KEPT, VIEW, ...layers);
  return Object.fromEntries(Object.keys({ ...KEPT, ...VIEW }).map((name) => [name, all[name]]));
}

class Session extends EventTarget {
  fields = fieldsOf();
  asking = false;
  needsWeb = false; // the model reads no text, so words can only find web examples
  concept = null; // its id
  query = null; // the live query's id
  ranking = null;
  state = null;
  matches = null;
  #accepted = this.fields; // the fields as the server last took them
  #waiting = []; // changes that it has not confirmed, oldest first
  #labels = new Map(); // by item
  #undo = [];
  #revision = 0;
  #era = 0; // a new one makes every reply that is under way void

  get canUndo() { return this.#undo.length > 0; }
  // There is nothing to look for.
  get isBlank() {
    if (this.ranking) return this.ranking.error?.code === "bad_input" && !this.fields.text;
    return !this.query && !this.concept && !this.fields.text && !this.hasUnsent;
  }
  get hasUnsent() { return this.#waiting.some(isLabelling); }
  get isCurrent() { return Boolean(this.ranking?.settled && !this.ranking.error && !this.#waiting.length && this.ranking.revision >= this.#revision); }

  on(name, listener) { this.addEventListener(name, () => listener()); }

  path(rest = "") { return `v1/queries/${this.query}${rest}`; }

  // The fields that a concept keeps.
  get kept() { return Object.fromEntries(Object.keys(KEPT).map((name) => [name, this.fields[name]])); }

  labelOf(item) { return this.#labels.get(item); }

  start({ concept = null, asking = false, edits = {}, ...fields } = {}) {
    this.#leave();
    this.fields = this.#accepted = fieldsOf(fields);
    Object.assign(this, { concept, asking, ranking: null, state: null, matches: null });
    this.#labels = new Map();
    this.#undo = [];
    if (concept || fields.text) this.#waiting.push({ change: edits });
    tell("action");
    tell("filter");
    tell("ranking");
    this.#emit("start", "fresh", "fields", "ranking", "state", "matches");
    this.flush();
  }

  // `undoes` is the change that takes it back; for fields, that is worked out here.
  change(change, { undoes, fresh = true } = {}) {
    const names = Object.keys(change).filter((name) => name in this.fields);
    const before = Object.fromEntries(names.map((name) => [name, this.fields[name]]));
    const step = undoes === undefined ? before : undoes;
    if (step && Object.keys(step).length) this.#undo.push(step);
    this.fields = fieldsOf(this.fields, change);
    const last = this.#waiting.at(-1);
    // Fast typing must not queue up.
    if (last && !last.sent && "text" in last.change && "text" in change) Object.assign(last.change, change);
    else this.#waiting.push({ change: { ...change }, step });
    this.#apply(change);
    tell("action");
    if ("filter" in change) tell("filter");
    this.#emit(...(fresh ? ["fresh"] : []), "fields", "state");
    this.flush();
  }

  label(item, label) {
    const before = this.labelOf(item);
    if (label === before) return;
    const undoes = { [before ?? "clear"]: [{ item }] };
    this.change({ [label ?? "clear"]: [{ item }] }, { undoes, fresh: false });
  }

  // Pictures get their keys from the server, so their undoing is known only afterwards.
  add(change) {
    const known = new Map(this.state?.labels.map((label) => [label.key, label.positive]));
    const undoes = { without: () => {
      const changed = this.state.labels.filter((label) => !label.web && known.get(label.key) !== label.positive);
      const were = (side) => changed.filter(({ key }) => known.get(key) === side).map(({ key }) => ({ key }));
      return { tick: were(true), cross: were(false), clear: were(undefined) };
    } };
    this.change(change, { undoes });
  }

  undo() {
    const step = this.#undo.at(-1);
    if (!step || (step.without && (this.#waiting.length || !this.state))) return;
    this.#undo.pop();
    const change = step.without?.() ?? step;
    const isOneLabel = LABELLING.some((name) => change[name]?.[0]?.item !== undefined);
    this.change(change, { undoes: null, fresh: !isOneLabel });
    return Object.values(change).flat()[0]?.item;
  }

  async save(name) {
    const era = this.#era;
    while (this.#waiting.length) await new Promise((resolve) => this.addEventListener("state", resolve, { once: true }));
    if (era !== this.#era || !this.query) return;
    await api.call("POST", this.path("/save"), { name });
    const state = era === this.#era && (await api.call("GET", this.path()));
    if (era === this.#era) this.#adopt(state);
  }

  // Asks again what is asked, as after a change that the query cannot see.
  nudge() { this.change({}, { fresh: false }); }

  flush = coalesced(async () => {
    while (this.#waiting.length) {
      const [next] = this.#waiting;
      const era = this.#era;
      next.sent = true;
      try {
        await this.#send(next.change, era);
      } catch (error) {
        if (era !== this.#era) continue;
        if (error.code === "busy") tell("ranking", error.message);
        if (api.isPassing(error) || error.code === "unauthorized") return; // the status poll tries again
        if (this.query && error.code === "no_query") {
          this.#lose();
          continue;
        }
        // A filter that was set before there was anything to ask is checked only now.
        if (!this.query && !this.concept && this.#accepted.filter) {
          this.#accepted = { ...this.#accepted, filter: null };
          this.#replay();
          tell("filter", `The filters were cleared. ${error.message}`);
          continue;
        }
        this.#refuse(next, error);
      }
      if (era === this.#era) this.#waiting.shift();
    }
    this.#emit("state");
    this.#describe();
  });

  async #send(change, era) {
    if (!this.query && this.concept) {
      await this.#reopen(era);
      if (!Object.keys(change).length) return;
    }
    const fields = fieldsOf(this.#accepted, change);
    if (!this.concept && !fields.text && !change.tick?.length) {
      this.#goBlank();
      if (change.cross?.length) tell("action", "First name the thing, or tick or add an example of it.");
    } else if (this.query) {
      this.#note(await this.#call(era, "PATCH", this.path(), change));
    } else {
      await this.#open(era, { ...fields, positives: change.tick, negatives: change.cross });
    }
    this.#accepted = fields;
  }

  async #reopen(era) {
    const { show, order, fold } = this.#accepted;
    await this.#open(era, { concept: this.concept, show, order, fold });
    this.#adopt(await this.#call(era, "GET", this.path()));
  }

  async #open(era, body) {
    const reply = await this.#call(era, "POST", "v1/queries", { ...body, k: PAGE });
    this.query = reply.query;
    this.#note(reply);
    this.#watch(reply.query);
  }

  async #call(era, method, path, body) {
    const reply = await api.call(method, path, body);
    if (era === this.#era) return reply;
    if (method === "POST") api.close(reply.query);
    throw new Error("The user has gone on to another search.");
  }

  #goBlank() {
    if (this.query) api.close(this.query);
    Object.assign(this, { query: null, ranking: null, state: null, matches: null });
    this.#labels = new Map();
    tell("ranking");
    this.#emit("ranking", "state", "matches");
  }

  #note(reply) {
    this.#revision = reply.revision;
    if ((reply.concept ?? null) === this.concept) return;
    this.concept = reply.concept ?? null;
    this.#emit("fields");
  }

  // The server's fields, under whatever the user has changed since.
  #adopt(state) {
    this.#accepted = fieldsOf(state.fields);
    this.#revision = state.revision;
    this.#replay();
    this.#describe();
  }

  #replay() {
    this.fields = fieldsOf(this.#accepted, ...this.#waiting.map(({ change }) => change));
    this.#emit("fields");
  }

  #refuse(entry, error) {
    if (!this.query && this.concept && error.code === "not_found") this.start();
    entry.change = {};
    this.#undo = this.#undo.filter((step) => step !== entry.step);
    this.#replay();
    this.#relabel();
    complain(error);
  }

  async #watch(query) {
    try {
      for await (const ranking of api.rankings(query)) {
        if (this.query !== query) return;
        this.ranking = ranking;
        tell("ranking", !this.isBlank && ranking.error?.message, ...ranking.notes);
        this.#emit("ranking");
        this.#describe();
      }
    } catch (error) {
      if (!error.code && !(error instanceof TypeError)) throw error;
    }
    if (this.query === query) this.#lose();
  }

  // The labels are in the draft, so opening that again loses nothing.
  #lose() {
    this.query = null;
    this.#waiting.push({ change: this.state?.edited || this.fields.filter?.new ? this.kept : {} });
  }

  #describe = coalesced(async () => {
    const { query } = this;
    if (!query) return;
    try {
      const state = await api.call("GET", this.path());
      if (this.query !== query || state.revision < this.#revision) return;
      this.state = state;
      this.#relabel();
      if (!this.isCurrent && !this.ranking?.error) return;
      const { error, matches, revision } = this.ranking;
      const found = error ? null : matches ?? await api.call("GET", this.path(`/matches?revision=${revision}`));
      if (this.query !== query) return;
      this.matches = found;
      this.#emit("matches");
    } catch (error) {
      if (error.code !== "no_query") complain(error);
    }
  });

  #relabel() {
    const ofItems = this.state?.labels.filter((label) => label.item) ?? [];
    this.#labels = new Map(ofItems.map(({ item, positive }) => [item, positive ? "tick" : "cross"]));
    for (const { change } of this.#waiting) this.#apply(change);
    this.#emit("state");
  }

  #apply(change) {
    for (const name of LABELLING) {
      for (const { item, crop } of change[name] ?? []) {
        if (item && !crop) this.#labels.set(item, name === "clear" ? undefined : name);
      }
    }
  }

  // Labels that are still on their way belong to the search that is being left.
  #leave() {
    const { query, concept } = this;
    const unsent = this.#waiting.filter(isLabelling).map(({ change }) => change);
    [this.#waiting, this.query] = [[], null];
    this.#era += 1;
    const reopen = concept ? { concept } : { text: this.fields.text, positives: unsent[0]?.tick };
    if (query || unsent.length) outbox.post(query, reopen, unsent);
  }

  #emit(...names) {
    for (const name of names) this.dispatchEvent(new Event(name));
  }
}

export const session = new Session();

addEventListener("pagehide", () => session.query && api.close(session.query));
addEventListener("beforeunload", (event) => (session.hasUnsent || !outbox.isEmpty()) && event.preventDefault());
