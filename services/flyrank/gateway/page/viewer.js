// The large view of a result or an example.
import { closeDialogs, openDialog, startAnew } from "./address.js";
import * as api from "./api.js";
import { choosePart } from "./cropper.js";
import { byId, lastPart, make, setText, showFacts, span } from "./dom.js";
import { complain } from "./notices.js";
import { session } from "./session.js";
import { LABEL_KEYS } from "./tiles.js";

const [dialog, stage, note] = ["viewer", "stage", "viewer-note"].map(byId);
let subject = null; // { result, tiles }, or { label, picture }
let waiting = false; // for the next question
let part = null; // gives the chosen crop

export function view(tiles, item) {
  const result = tiles.results.find((each) => each.item === item);
  show({ result, tiles });
}

export function viewExample(label, picture) {
  show(label.item ? { result: { ...label, path: label.title } } : { label, picture });
}

async function show(next) {
  [subject, waiting] = [next, false];
  const { result, label } = next;
  openDialog(dialog);
  setCropping(false);
  setText(byId("viewer-title"), lastPart(result?.path ?? label.title));
  showFacts(byId("facts"), [["Author", label?.credit?.author], ["Licence", label?.credit?.licence], ["Failed", label?.reason]]);
  const link = result?.signature ? api.mediaUrl(result, "file") : webAddress(label?.credit?.page ?? label?.url);
  Object.assign(byId("original"), { href: link ?? "", hidden: !link });
  byId("item-actions").hidden = !result;
  byId("cut-here").hidden = !next.tiles || !session.ranking || Boolean(result.stale);
  byId("previous").disabled = !neighbour(-1);
  byId("next").disabled = !neighbour(1);
  paint();
  if (result?.start === undefined) showStill();
  else play();
  if (!result) return;
  try {
    const about = await api.call("GET", `v1/items/${result.item}`);
    if (subject !== next) return;
    showFacts(byId("facts"), [
      ["Moment", span(about)],
      ["Date", about.date?.replace("T", " ")],
      ["Size", about.width && `${about.width} × ${about.height}`],
      ["Score", next.tiles && session.ranking && !result.stale ? result.score.toFixed(3) : null],
      ...(about.paths.length ? about.paths : [about.path]).slice(0, 10).map((path) => ["Path", path]),
      ["Item", about.item],
      ...Object.entries(about.columns),
    ]);
    if (about.start !== null && result.start === undefined) {
      Object.assign(result, { start: about.start, end: about.end });
      play();
    }
  } catch (error) {
    complain(error);
  }
}

export function webAddress(url) {
  return /^https?:\/\//i.test(url ?? "") ? url : undefined;
}

// The thumbnail is there at once, and gives way to the preview.
function showStill() {
  const { result, picture } = subject;
  const first = result?.signature ? api.mediaUrl(result, "thumbnail") : picture;
  byId("crop").hidden = !first;
  if (!first) return stage.replaceChildren("This has no picture.");
  const image = make("img", { src: first, alt: byId("viewer-title").textContent, draggable: false });
  const frame = make("div", { className: "frame" }, image);
  image.onload = () => frame.style.setProperty("--aspect", image.naturalWidth / image.naturalHeight);
  stage.replaceChildren(frame);
  if (result) {
    const large = make("img", { src: api.mediaUrl(result, "preview") });
    large.onload = () => (image.src = large.src);
    large.onerror = () => frame.isConnected && sayWhy(large.src);
  }
  return frame;
}

// The original where this browser can show it, and otherwise a clip that the server makes.
function play() {
  const { result } = subject;
  if (!result.signature) return showStill();
  byId("crop").hidden = false;
  const video = make("video", { controls: true, autoplay: true, playsInline: true, poster: api.mediaUrl(result, "thumbnail") });
  const takeClip = () => {
    if (!video.isConnected) return;
    setText(note, "Making a clip, since this browser cannot play the original…");
    video.onerror = () => video.isConnected && sayWhy(video.src);
    video.onloadedmetadata = () => video.isConnected && setText(note, "A short clip from this moment on.");
    video.src = api.mediaUrl(result, "clip");
  };
  video.onerror = takeClip;
  video.onloadedmetadata = () => video.videoWidth || takeClip(); // it may know only the sound
  video.src = `${api.mediaUrl(result, "file")}#t=${result.start}`;
  stage.replaceChildren(video);
}

async function sayWhy(url) {
  const fault = await api.send("GET", url).then(() => null, (error) => error.code && error.message);
  setText(note, fault || "This cannot be shown.");
}

function setCropping(on) {
  part = on ? choosePart(showStill()) : null;
  byId("crop-tick").hidden = byId("crop-cross").hidden = !on;
  setText(byId("crop"), on ? "Cancel" : "Choose a part");
  setText(note, on ? "Drag over the picture. Or move the box with the arrows, and size it with Shift." : "");
}

function usePart(side) {
  const { result, label } = subject;
  session.add({ [side]: [{ ...(result ? { item: result.item } : { key: label.key }), crop: part() }] });
  closeDialogs();
}

function neighbour(step) {
  const results = subject.tiles?.results ?? [];
  return results[results.findIndex((each) => each.item === subject.result.item) + step];
}

function go(step) {
  if (subject.tiles && neighbour(step)) show({ result: neighbour(step), tiles: subject.tiles });
}

export function goOn() {
  if (dialog.open && waiting) go(1);
  waiting = false;
}

export function returnTo(item) {
  if (dialog.open && subject.tiles?.results.some((each) => each.item === item)) view(subject.tiles, item);
}

function paint() {
  for (const label of ["tick", "cross"]) byId(`viewer-${label}`).ariaPressed = session.labelOf(subject?.result?.item) === label;
}

for (const label of ["tick", "cross"]) {
  byId(`viewer-${label}`).addEventListener("click", () => {
    const { item } = subject.result;
    session.label(item, session.labelOf(item) === label ? undefined : label);
  });
  byId(`crop-${label}`).addEventListener("click", () => usePart(label));
}
byId("previous").addEventListener("click", () => go(-1));
byId("next").addEventListener("click", () => go(1));
byId("crop").addEventListener("click", () => (part ? show(subject) : setCropping(true)));
byId("cut-here").addEventListener("click", () => {
  const newest = session.ranking.results.find((each) => each.item === subject.result.item) ?? subject.result;
  session.change({ cutoff: newest.score - 1e-6 }, { fresh: false });
  closeDialogs();
});
byId("like").addEventListener("click", async () => {
  const { item } = subject.result;
  await closeDialogs();
  startAnew();
  session.change({ tick: [{ item }] }, { undoes: null });
  byId("text").focus();
});
dialog.addEventListener("close", () => {
  stage.replaceChildren();
  subject.tiles?.focusItem(subject.result.item);
});
// On the window, since a button that has just been disabled lets the focus out of the dialog.
addEventListener("keydown", (event) => {
  if (!dialog.open || part || event.ctrlKey || event.metaKey || event.altKey || event.target.matches("video")) return;
  const [key, step] = [event.key.toLowerCase(), { ArrowLeft: -1, ArrowRight: 1 }[event.key]];
  if (step) go(step);
  if (key in LABEL_KEYS && subject.result && !event.repeat && !waiting) {
    session.label(subject.result.item, LABEL_KEYS[key]);
    if (LABEL_KEYS[key] && !neighbour(1)) waiting = Boolean(subject.tiles?.ranOut?.());
    else if (LABEL_KEYS[key]) go(1);
  }
});
session.on("state", paint);
