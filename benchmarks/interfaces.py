"""Each feature through the command line, HTTP, TCP and the web app, on rows of its own."""

import common  # isort: skip

import json
import shutil
from collections import defaultdict

import numpy as np
from playwright.sync_api import sync_playwright

import workload
from common import pipeline, seconds_of
from support.wire import Wire

TEXTS = "a tractor; rowing boat; horses in a field; bookshelf; harbour cranes; wine bottle; ferry"
TEXTS = TEXTS.split("; ")
FILTER = {"since": "1990"}

# Does something as a user would, and returns once the page has drawn its outcome.
IN_THE_PAGE = """async ([feature, text]) => {
  const { session } = await import("./session.js");
  const one = (selector) => document.querySelector(selector);
  const tiles = () => document.querySelectorAll("#grid > li").length;
  const set = (input, value, kind) =>
    Object.assign(one(input), { value }).dispatchEvent(new Event(kind));
  const before = tiles();
  const [act, done = () => true] = {
    text: [() => set("#text", text, "input")],
    click: [() => one("#grid > li:nth-child(3) > .tick").click()],
    filter: [() => set("#since", "1990", "change")],
    page: [() => scrollTo(0, 1e7), () => tiles() > before],
    fold: [() => one("#fold").click()],
    "by date": [() => set("#order", "oldest", "change")],
    anew: [() => one("#new-search").click()],
  }[feature];
  const started = performance.now();
  act();
  do await new Promise(requestAnimationFrame);
  while (feature !== "anew" && !(session.isCurrent && done()));
  return (performance.now() - started) / 1000;
}"""


def make(real, count, folder, scratch):
    workload.expand(real, count, file := scratch / "own.npy", part=7)
    print(f"{count:,} rows: import {workload.imported(file, folder)}")
    years = np.random.default_rng(7).integers(1950, 2020, count)
    lines = (f"own.npy#{row},{year}" for row, year in enumerate(years))
    (sheet := scratch / "own.csv").write_text("\n".join(["path,date", *lines]))
    print(f"annotate {seconds_of(pipeline.flyrank, 'annotate', folder, sheet):.1f} s", flush=True)


def by_requests(call, text, jpeg):
    """`call` takes a method, a path and a body."""

    def changed(change):
        call("PATCH", path, change)
        return call("GET", f"{path}/results?limit=100")

    yield "status", seconds_of(call, "GET", "/v1/status")
    yield "text", seconds_of(call, "POST", "/v1/search", {"text": text})
    yield "picture", seconds_of(call, "POST", "/v1/search", {"positives": [jpeg]})
    path = "/v1/queries/" + call("POST", "/v1/queries", {"text": text})["query"]
    third = changed({})["results"][2]["item"]
    yield "click", seconds_of(changed, {"tick": [{"item": third}]})
    yield "filter", seconds_of(changed, {"filter": FILTER})
    yield "page", seconds_of(call, "GET", f"{path}/results?offset=100&limit=100")
    yield "count", seconds_of(call, "GET", f"{path}/matches")
    yield "questions", seconds_of(call, "POST", f"{path}/questions", {"count": 10})
    yield "export", seconds_of(call, "GET", f"{path}/export?format=csv&limit=1000")
    yield "fold", seconds_of(changed, {"fold": True})
    yield "by date", seconds_of(changed, {"order": "oldest"})
    call("DELETE", path)


def by_commands(folder, text, photo, scratch):
    for feature, (verb, *arguments) in {
        "status": ["status"],
        "text": ["search", text],
        "picture": ["search", "--like", photo],
        "click": ["concept teach", text, text, "--tick", 5],
        "filter": ["search", text, "--since", FILTER["since"]],
        "count": ["search", text, "--count"],
        "questions": ["concept ask", text],
        "export": ["export", scratch / "out.csv", text, "-k", 1000, "--force"],
        "fold": ["search", text, "--fold"],
        "by date": ["search", text, "--order", "oldest", "-k", 100],
    }.items():
        yield feature, seconds_of(pipeline.flyrank, verb, folder, *arguments)


def by_page(page, text):
    for feature in ("text", "page", "click", "filter", "fold", "by date"):
        yield feature, page.evaluate(IN_THE_PAGE, [feature, text])
    page.evaluate(IN_THE_PAGE, ["anew", ""])


def measure(server, browser, photos, scratch):
    def over_http(method, path, body=None):
        reply = server.request(method, path, body)
        assert reply.status < 300, reply.body
        return json.loads(reply.body) if reply.body.startswith(b"{") else reply.body

    def over_tcp(method, path, body=None):
        reply = wire.ask(method, path, body)
        assert "error" not in reply, reply
        return reply.get("body")

    page, wire, times = browser.new_page(), Wire(server), defaultdict(lambda: defaultdict(list))
    first = seconds_of(server.search, text="first", filter=FILTER)
    page.goto(server.link)
    for text, photo in zip(TEXTS, photos, strict=False):
        for interface, timings in {
            "HTTP": by_requests(over_http, text, pipeline.upload(photo)),
            "TCP": by_requests(over_tcp, text, {"image": photo.read_bytes()}),
            "web app": by_page(page, text),
            "command": by_commands(server.collection, text, photo, scratch),
        }.items():
            for feature, seconds in timings:
                times[feature][interface].append(seconds)
    page.close()
    print(f"the first filter: {first:.2f} s; then p50 in ms")
    for feature, found in times.items():
        print(f"  {feature:10}", *(f"{way} {1000 * np.median(s):.0f};" for way, s in found.items()))


def main():
    parser = common.parser(__doc__, features=True, photos=True)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 10**6])
    arguments = parser.parse_args()
    real = np.vstack([*map(workload.seeds_of, arguments.features)])
    photos = sorted(arguments.photos.glob("*.jpg"))[::-1]
    with common.scratch(arguments) as scratch, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for count in arguments.rows:
            if not (folder := arguments.keep / f"{count}-own").exists():
                make(real, count, folder, scratch)
            with pipeline.serve(folder) as server:
                measure(server, browser, photos, scratch)


if __name__ == "__main__":
    main()
