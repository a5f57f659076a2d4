// The training examples as they arrive, and the ways to add them.
import * as api from "./api.js";
import { arrange, byId, counted, lastPart, make, onPick, setText } from "./dom.js";
import { complain, tell } from "./notices.js";
import { session } from "./session.js";
import { viewExample, webAddress } from "./viewer.js";

const AT_FIRST = 100;
const MOST_BYTES = 180 * 2 ** 20;
let entries = new Map();
let most = AT_FIRST;

function pictureOf(label) {
  if (label.signature) return api.mediaUrl(label, "thumbnail");
  const { query, signature } = session.state;
  return label.picture ? `v1/queries/${query}/examples/${label.key}?signature=${signature}` : undefined;
}

function remove(label) {
  byId("pick").focus({ preventScroll: true }); // its own button is about to go
  const example = [label.item ? { item: label.item } : { key: label.key }];
  if (label.web) session.change({ dropped: [...session.fields.dropped, label.url] }, { fresh: false });
  else session.change({ clear: example }, { undoes: { [label.positive ? "tick" : "cross"]: example }, fresh: false });
}

function makeEntry(label) {
  const [name, src] = [label.credit ? label.title : lastPart(label.title), pictureOf(label)];
  const { author, licence, page } = label.credit ?? {};
  const href = webAddress(page);
  const about = label.reason ?? [author, licence].filter(Boolean).join(" · ");
  const ariaLabel = `${label.positive ? "Right" : "Wrong"} example: ${name}`;
  return make("li", { className: `${label.state} ${label.positive ? "positive" : "negative"}`, title: label.title },
    make("button", { className: "open", ariaLabel, onclick: () => viewExample(label, src) },
      src ? make("img", { src, alt: "", loading: "lazy", draggable: false }) : { pending: "…", failed: "!", used: "·" }[label.state]),
    (label.credit || label.reason) && make("p", { dir: "auto" },
      href ? make("a", { href, target: "_blank", rel: "noreferrer" }, name) : make("span", {}, name),
      make("span", { title: about }, about)),
    make("button", { className: "remove", ariaLabel: `Remove ${name}`, onclick: () => remove(label) }, "✕"));
}

function show() {
  const labels = session.state?.labels ?? [];
  const newestFirst = [...labels.filter((label) => !label.web).reverse(), ...labels.filter((label) => label.web)];
  const keyOf = (label) => session.state.query + JSON.stringify(label);
  entries = new Map(newestFirst.slice(0, most).map((label) => [keyOf(label), entries.get(keyOf(label)) ?? makeEntry(label)]));
  arrange(byId("examples"), [...entries.values()]);
  const count = (positive) => labels.filter((label) => label.state !== "failed" && label.positive === positive).length;
  setText(byId("tally"), labels.length ? `${count(true)} right, ${count(false)} wrong` : "");
  Object.assign(byId("all-examples"), { hidden: labels.length <= most, textContent: `Show all ${labels.length}` });
}

function asBase64(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.slice(reader.result.indexOf(",") + 1));
    reader.onerror = () => reject(Object.assign(new Error(`${file.name} cannot be read.`), { code: "unreadable" }));
    reader.readAsDataURL(file);
  });
}

async function addPictures(files) {
  if (files.reduce((total, file) => total + file.size, 0) > MOST_BYTES) {
    return tell("action", `Add up to ${MOST_BYTES / 2 ** 20} MB of pictures at a time.`);
  }
  try {
    session.add({ tick: await Promise.all(files.map(async (file) => ({ image: await asBase64(file), title: file.name }))) });
  } catch (error) {
    complain(error);
  }
}

async function addLabels([file]) {
  try {
    const { positives, negatives, left_out: leftOut } = await api.call("POST", "v1/labels", file);
    session.add({ tick: positives, cross: negatives });
    const first = leftOut.slice(0, 3).map(({ line, reason }) => `Line ${line}: ${reason}.`);
    if (leftOut.length) tell("action", `${counted(leftOut.length, "row")} left out.`, ...first);
  } catch (error) {
    complain(error);
  }
}

onPick(byId("pick"), byId("pictures"), addPictures);
onPick(byId("pick-labels"), byId("labels"), addLabels);
byId("all-examples").addEventListener("click", () => {
  most = Infinity;
  show();
});
addEventListener("paste", (event) => {
  if (!event.clipboardData.files.length) return;
  event.preventDefault();
  addPictures([...event.clipboardData.files]);
});
addEventListener("dragover", (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.add("dropping");
});
addEventListener("dragleave", (event) => event.relatedTarget || document.body.classList.remove("dropping"));
addEventListener("drop", (event) => {
  document.body.classList.remove("dropping");
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  addPictures([...event.dataTransfer.files]);
});
session.on("state", show);
