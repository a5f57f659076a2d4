// A grid of results that can be labelled by mouse, touch or keyboard.
import { mediaUrl } from "./api.js";
import { arrange, counted, lastPart, make, span } from "./dom.js";
import { session } from "./session.js";

export const LABEL_KEYS = { y: "tick", n: "cross", backspace: undefined, delete: undefined };

export class Tiles {
  results = [];
  #tiles = new Map();
  #current = null; // the one tile that Tab stops at

  constructor(list, { open, unfold, ranOut }) {
    Object.assign(this, { list, open, unfold, ranOut });
    list.addEventListener("keydown", (event) => this.#press(event));
    list.addEventListener("focusin", (event) => this.#makeCurrent(event.target.closest(".tile")));
    session.on("state", () => this.#paint());
    session.on("matches", () => this.#paint());
  }

  show(results) {
    const focused = this.list.contains(document.activeElement) && [...this.list.children].indexOf(this.#current);
    this.results = results;
    this.#tiles = new Map(results.map((result) => [result.item, this.#tileFor(result)]));
    arrange(this.list, [...this.#tiles.values()]);
    if (!this.#current?.isConnected) this.#makeCurrent(this.list.firstChild);
    if (focused !== false && !this.list.contains(document.activeElement)) this.focus(focused, { preventScroll: true });
    this.#paint();
  }

  focus(place, options) {
    const { children } = this.list;
    children[Math.max(0, Math.min(place, children.length - 1))]?.firstChild.focus(options);
  }

  focusItem(item) {
    this.#tiles.get(item)?.firstChild.focus();
  }

  #tileFor(result) {
    const { item, path, signature } = result;
    const name = [lastPart(path), span(result)].filter(Boolean).join(" ");
    let tile = this.#tiles.get(item);
    if (tile?.title !== path) {
      const button = (className, properties, ...inside) => make("button", { className, tabIndex: -1, ...properties }, ...inside);
      const toggle = (label, sign, word) => button(label, {
        ariaLabel: `${word}: ${name}`,
        onclick: () => session.label(item, session.labelOf(item) === label ? undefined : label),
      }, sign);
      // Kept from one ranking to the next, so that it does not load again.
      const image = signature && make("img", { loading: "lazy", alt: name, draggable: false, src: mediaUrl(result, "thumbnail") });
      image?.addEventListener("error", () => image.replaceWith(name));
      tile = make("li", { className: "tile", title: path },
        button("open", { onclick: () => this.open(this, item) }, image || path),
        toggle("tick", "✓", "Right"),
        toggle("cross", "✕", "Wrong"),
        button("more", { onclick: () => this.unfold(item) }),
        make("span", { className: "badge" }));
    }
    const [, , , more, badge] = tile.children;
    const facts = [result.date?.slice(0, 10), span(result), result.offline && "offline"].filter(Boolean).join(" · ");
    Object.assign(badge, { textContent: facts, hidden: !facts });
    Object.assign(more, { textContent: result.more ? `+${result.more}` : "", hidden: !result.more });
    more.ariaLabel = `Open ${counted(result.more ?? 0, "other")} like ${name}`;
    return tile;
  }

  #paint() {
    // A guess that rests on no label at all would only grey out a good search.
    const cut = session.matches?.basis === "guess" && !session.state?.labels.some((label) => !label.positive) ? null : session.matches;
    for (const { item, score, stale } of this.results) {
      const [tile, label] = [this.#tiles.get(item), session.labelOf(item)];
      const below = Boolean(cut && !stale && !session.asking && !label && cut.cutoff !== null && score < cut.cutoff);
      tile.classList.toggle("below", below);
      tile.firstChild.ariaDescription = below ? "below the cut-off" : null;
      if (tile.dataset.label === label && tile.children[1].ariaPressed) continue;
      if (label) tile.dataset.label = label;
      else delete tile.dataset.label;
      tile.children[1].ariaPressed = label === "tick";
      tile.children[2].ariaPressed = label === "cross";
    }
  }

  #makeCurrent(tile) {
    for (const [each, tabIndex] of [[this.#current, -1], [tile, 0]]) {
      for (const button of each?.querySelectorAll("button") ?? []) button.tabIndex = tabIndex;
    }
    this.#current = tile;
  }

  #press(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const place = [...this.list.children].indexOf(this.#current);
    const columns = getComputedStyle(this.list).gridTemplateColumns.split(" ").length;
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
    const key = event.key.toLowerCase();
    if (step) {
      this.focus(place + step);
    } else if (key in LABEL_KEYS) {
      // A key that is held down would label what nobody has looked at.
      if (!event.repeat) this.#label(place, LABEL_KEYS[key]);
    } else {
      return;
    }
    event.preventDefault();
  }

  #label(place, label) {
    session.label(this.results[place].item, label);
    if (!label) return;
    if (place + 1 < this.results.length) this.focus(place + 1);
    else this.ranOut?.();
  }
}
