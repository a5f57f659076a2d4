"""One request at a time through each client, and a web query beside its repeat."""

import common  # isort: skip

import base64
import shutil

import numpy as np
import requests

import workload
from common import pipeline, race
from flyrank_protocol.client import connect
from support.web import FakeWeb
from support.wire import Wire


def compare(server, photos):
    session, client, wire = requests.Session(), connect(server.collection), Wire(server)
    session.headers["Authorization"] = f"Bearer {server.token}"

    def by_requests(kind, value, k):
        value = base64.b64encode(value).decode() if kind == "image" else value
        body = {"positives": [{kind: value}], "k": k}
        return session.post(f"{server.url}/v1/search", json=body).json()["results"]

    def by_tcp(kind, value, k):
        return wire.ask("POST", "/v1/search", {"positives": [{kind: value}], "k": k})["body"]

    contestants = {
        "requests": lambda job: by_requests(*job),
        "Python client": lambda job: client.search(like=job[1], k=job[2]),
        "TCP": lambda job: by_tcp(*job),
    }
    items = range(1, 900, 15)
    for title, jobs in {
        "an item": [("item", item, 100) for item in items],
        "a vector": [("vector", client.vector(item), 100) for item in items],
        "a JPEG": [("image", path.read_bytes(), 100) for path in photos[:15]],
        "10,000 results": [("item", item, 10_000) for item in items[:8]],
    }.items():
        times = (f"{n} {1000 * np.median(s):.1f} ms" for n, s in race(contestants, jobs).items())
        print(f"    {title}:", *times, sep="  ", flush=True)


def web_queries(server, web, photos):
    shutil.rmtree(server.collection / "derived" / "web", ignore_errors=True)
    web.reset(path.read_bytes() for path in photos[:50])
    first, *again = (common.seconds_of(server.search, text="tram", web=True) for _ in range(6))
    print(f"    50 web examples: {first:.2f} s, and again {1000 * np.median(again):.0f} ms")


def main():
    arguments = common.parser(__doc__, features=True, photos=True).parse_args()
    photos, web = sorted(arguments.photos.glob("*.jpg")), FakeWeb()
    with common.scratch(arguments):
        for count in (1000, 10**6):
            folder = workload.collection(arguments.features, count, arguments.keep).layout.folder
            with pipeline.serve(
                folder, "--provider-url", web.api, "--allow-host", "127.0.0.1"
            ) as server:
                print(f"{count:,} rows, p50")
                compare(server, photos)
                web_queries(server, web, photos)


if __name__ == "__main__":
    main()
