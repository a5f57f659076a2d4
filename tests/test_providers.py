import asyncio
import shutil

import aiohttp
import pytest

from flyrank.core.runtime.settings import Settings
from flyrank.gateway import providers
from flyrank_protocol.api import Credit
from flyrank_protocol.errors import Unusable
from support import made
from support.pipeline import flyrank, names_of, refusal, serve, settled, wait_for

PATHS = {"commons": "/w/api.php", "openverse": "/v1/images/", "searxng": "/searx/"}


def search(provider, url, *texts, wanted=50):
    """For each text in turn, its images or why it has none."""

    async def ask(chosen, text):
        try:
            return (await chosen.search(text)).images
        except Unusable as error:
            return str(error)

    async def run():
        settings = Settings(provider=provider, provider_url=str(url), web_examples=wanted)
        async with aiohttp.ClientSession() as session:
            chosen = providers.choose(settings, session)
            return [await ask(chosen, text) for text in texts]

    return asyncio.run(run())


def test_openverse_is_paged_within_its_limits_and_credited(commons):
    url = commons.url + PATHS["openverse"]
    (images,) = search("openverse", url, '"tram" -snow* ' + "x" * 300)
    kinds = ["source", "proxied"] * 25
    assert [each.url for each in images] == [
        *map(commons.picture_url, range(50), kinds, strict=False)
    ]
    assert images[0].credit == Credit(None, "CC0 1.0", f"{commons.url}/page/0")
    assert images[1].credit == Credit("Studio 1", "CC BY-SA 1.0", f"{commons.url}/page/1")
    asked = [parameters for _, parameters, *_ in commons.requests]
    assert [each["page"] for each in asked] == ["1", "2", "3"]
    assert asked[0]["q"] == ("tram snow " + "x" * 300)[:200]

    for there, found, pages in ((400, 240, 12), (40, 40, 2)):
        commons.reset([b""] * there)
        assert len(search("openverse", url, "tram", wanted=500)[0]) == found
        assert len(commons.requests) == pages


@pytest.mark.parametrize(("quota", "pause"), [("anon_burst", "60 s"), ("anon_sustained", "3600 s")])
def test_openverse_is_left_alone_once_a_quota_is_spent(commons, quota, pause):
    commons.quota[quota] = 2
    partial, refused = search("openverse", commons.url + PATHS["openverse"], "tram", "dog")
    assert (len(partial), len(commons.requests)) == (40, 2)
    assert f"left alone for {pause}" in refused


def test_searxng_is_paged_until_nothing_new_comes_and_takes_no_commands(commons):
    commons.images = commons.images[:57]
    (images,) = search("searxng", f"{commons.url}/searx", "!!g !tram :de <3 snow", wanted=500)
    kinds = ["full", "full", "small"] * 19
    assert [each.url for each in images] == [
        *map(commons.picture_url, range(57), kinds, strict=False)
    ]
    asked = [parameters for _, parameters, *_ in commons.requests]
    assert [each["pageno"] for each in asked] == ["1", "2", "3", "4"]
    assert (
        asked[0].items() >= {"q": "g tram de 3 snow", "safesearch": "2", "format": "json"}.items()
    )


def test_a_list_that_a_failure_cut_short_is_used_with_a_note_and_not_kept(collection, commons):
    commons.images = commons.images[:4]
    odd = {"img_src": commons.picture_url(0), "title": 1984, "url": [], "thumbnail_src": 7}
    degraded = 200, {}, {"results": [odd], "unresponsive_engines": [["bing", "timeout"]]}
    commons.replies["/searx/search"] = [degraded] * 2
    url = commons.url.replace("//", "//me:hunter2@") + "/searx"
    options = "--provider", "searxng", "--provider-url", url, "--allow-host", "127.0.0.1"
    with serve(collection, *options) as server:
        first, second = (server.search(text="tram", web=True) for _ in range(2))
        assert "hunter2" not in str(server.status())
    assert first["notes"] == [
        "SearXNG gave only 1 of its images (its engines failed: bing: timeout)."
    ]
    assert (second["examples"]["used"], second["notes"]) == (4, [])


def test_a_page_with_nothing_usable_does_not_end_the_search(commons):
    mature = {"page_count": 2, "results": [{"url": commons.picture_url(0), "mature": True}]}
    commons.replies["/v1/images/"], commons.images = [(200, {}, mature)], commons.images[:25]
    assert len(search("openverse", commons.url + PATHS["openverse"], "tram")[0]) == 5


def test_searxngs_odd_addresses(commons):
    given = ["//127.0.0.1:1/a.jpg", "data:image/png;base64,AA", "/relative.jpg", "file:///a", None]
    reply = 200, {}, {"results": [{"img_src": each} for each in given]}
    commons.replies["/searx/search"] = [reply] * 2
    (images,) = search("searxng", f"{commons.url}/searx/search", "tram")
    assert [each.url for each in images] == ["https://127.0.0.1:1/a.jpg"]


@pytest.mark.parametrize(
    ("provider", "reply", "why"),
    [
        ("openverse", (200, {}, {"page_count": 0, "results": []}), "found no images"),
        ("openverse", (200, {}, {"results": [{"url": "http://a/", "mature": True}]}), "no images"),
        ("openverse", (429, {"Retry-After": "90"}, {"detail": "Throttled."}), "429: Throttled"),
        ("searxng", (200, {}, {"results": [], "unresponsive_engines": []}), "found no images"),
        (
            "searxng",
            (200, {}, {"results": [], "unresponsive_engines": [["bing images", "timeout"]]}),
            "engines failed: bing images: timeout",
        ),
        ("searxng", (403, {}, b"<html>Forbidden</html>"), "add json to search.formats"),
        ("searxng", (500, {}, {"error": "search error"}), "500: search error"),
    ],
)
def test_a_providers_own_errors_are_explained(commons, provider, reply, why):
    commons.replies = {"/v1/images/": [reply], "/searx/search": [reply]}
    assert why in search(provider, commons.url + PATHS[provider], "tram")[0]


@pytest.mark.parametrize("provider", PATHS)
def test_a_short_retry_after_is_waited_out(commons, provider):
    reply = 429, {"Retry-After": "1"}, b""
    commons.replies = {path: [reply] for path in (*PATHS.values(), "/searx/search")}
    assert len(search(provider, commons.url + PATHS[provider], "tram")[0]) == 50
    assert commons.requests[1][3] - commons.requests[0][3] >= 1


@pytest.mark.parametrize("provider", PATHS)
@pytest.mark.parametrize(
    ("way", "why"),
    [
        ("forbidden", "HTTP 403"),
        ("throttled", "HTTP 429"),
        ("empty", "not a list of images"),
        ("html", "not a list of images"),
        ("loop", "HTTP 302, pointing to /hostile/loop"),
        ("endless", "larger than the limit of 8 MB"),
        ("silent", "did not answer"),
        ("trickle", "did not answer"),
    ],
)
def test_a_provider_that_misbehaves_is_asked_once(commons, monkeypatch, provider, way, why):
    if why == "did not answer":
        monkeypatch.setattr(providers.base, "_SECONDS", 0.5)
    assert why in search(provider, f"{commons.url}/hostile/{way}", "tram")[0]
    assert len(commons.requests) == 1


def test_hosts_that_misbehave_fail_only_their_own_examples(collection, commons):
    whys = {
        "forbidden": "HTTP 403",
        "empty": "not a JPEG",
        "html": "not a JPEG",
        "loop": "too many redirects",
        "endless": "larger than the limit of 128 MB",
        "silent": "took over 20 s",
        "trickle": "took over 20 s",
    }
    urls = {f"{commons.url}/hostile/{way}": why for way, why in whys.items()}
    # Under another name, since a host that asks for a pause gets it for all its pictures.
    urls[f"{commons.url}/hostile/throttled".replace("127.0.0.1", "localhost")] = "left alone"
    good, bad = {"url": commons.picture_url(0)}, [{"url": url} for url in urls]
    with serve(collection, "--allow-host", "127.0.0.1", "--allow-host", "localhost") as server:
        ranking = server.search(positives=[*bad, good])
        assert ranking["results"] == server.search(positives=[good])["results"]
        failed = {each["example"]: each["reason"] for each in ranking["examples"]["failed"]}
        assert {url: why for url, why in urls.items() if why not in failed[url]} == {}
        counts = {"refused": 3, "content": 2, "size": 1, "timeout": 2}
        assert {
            r: server.metric("flyrank_failed_examples_total", reason=r) for r in counts
        } == counts
    commons.requests.clear()
    with serve(collection) as guarded:
        failed = guarded.search(text="red", positives=bad)["examples"]["failed"]
    assert ["not a public address" in each["reason"] for each in failed] == [True] * len(urls)
    assert commons.requests == []


@pytest.mark.parametrize("provider", PATHS)
def test_a_repeated_web_query_downloads_and_embeds_nothing(collection, commons, provider):
    commons.images = [*commons.images[:7], b"<html>gone</html>"]
    url = commons.url + PATHS[provider]
    options = "--provider", provider, "--provider-url", url, "--allow-host", "127.0.0.1"
    with serve(collection, *options) as server:
        first = server.search(text="tram", web=True)
        assert (first["examples"]["used"], len(first["examples"]["failed"])) == (7, 1)
        assert all(name.startswith("green") for name in names_of(first)[:20])
        commons.requests.clear()
        pictures = server.metric("flyrank_stage_seconds_count", stage="decode")
        with server.live(text="Tram ", web=True) as (path, rankings):
            again = settled(rankings)
            assert (again["results"], again["examples"]) == (first["results"], first["examples"])
            assert commons.requests == []
            assert server.metric("flyrank_stage_seconds_count", stage="decode") == pictures
            used = [e for e in server.call("GET", path)["labels"] if e["state"] == "used"]
            assert (
                server.request("GET", f"{path}/examples/{used[0]['key']}").body[:2] == b"\xff\xd8"
            )
            commons.images[7] = commons.images[0]
            server.call("PATCH", path, {})
            mended = settled(rankings, 2)
            assert (mended["examples"]["used"], len(commons.requests)) == (8, 1)
    if provider == "commons":
        paths = [each["path"] for each in mended["results"]]
        assert flyrank("search", collection, "tram", "--web", *options).stdout.splitlines() == paths
        assert len(commons.requests) == 1
        for file in (collection / "derived" / "web").glob("*/*"):
            file.write_bytes(file.read_bytes()[:40])
        assert flyrank("search", collection, "tram", "--web", *options).stdout.splitlines() == paths


def test_a_users_own_url_is_fetched_anew(collection, commons):
    query = {"positives": [{"url": commons.picture_url(0)}], "k": 1}
    with serve(collection, "--allow-host", "127.0.0.1") as server:
        assert names_of(server.search(**query))[0].startswith("green")
        commons.images = [made.encoded(made.picture("blue", 0))]
        assert names_of(server.search(**query))[0].startswith("blue")


def test_a_hosts_limit_holds_across_fetchers_and_queries(collection, commons, web_options):
    commons.held_from = 0
    with serve(collection, *web_options, "--fetchers", 3) as server:
        queries = [[{"url": commons.image_url(n)} for n in range(m, m + 8)] for m in (0, 8)]
        with server.live(positives=queries[0]) as one, server.live(positives=queries[1]) as two:
            wait_for(lambda: commons.downloading >= 6, "the downloads")
            commons.gate.set()
            assert settled(one[1])["examples"]["used"] == settled(two[1])["examples"]["used"] == 8
    assert commons.most_at_once == 6


def test_a_folder_of_labelled_examples_serves_a_closed_network(collection, photos, tmp_path):
    (trams := tmp_path / "labelled" / "Red_Tram" / "2019").mkdir(parents=True)
    for path in sorted(photos.glob("blue-*"))[:5]:
        shutil.copy(path, trams)
    (trams / "._blue.jpg").write_bytes(b"a resource fork")
    (trams / "notes.txt").write_text("not a picture")
    shutil.copytree(trams, tmp_path / "secret")
    with serve(
        collection, "--provider", "folder", "--provider-url", tmp_path / "labelled"
    ) as server:
        with server.live(text="red  tram", web=True, k=20) as (path, rankings):
            ranking = settled(rankings)
            assert ranking["examples"] == {"used": 5, "pending": 0, "failed": []}
            assert all(name.startswith("blue") for name in names_of(ranking))
            key = server.call("GET", path)["labels"][0]["key"]
            server.call("PATCH", path, {"tick": [{"key": key, "crop": [0, 0, 0.5, 1]}]})
            taught = settled(rankings, 2)
            assert taught["examples"]["used"] == 6
            server.call("POST", f"{path}/save", {"name": "trams"})
        for file in trams.glob("blue-*"):
            file.write_bytes(made.encoded(made.picture("green", len(file.read_bytes()))))
        assert names_of(server.search(text="red tram", web=True))[0].startswith("green")
        assert server.search(concept="trams", k=20)["results"] == taught["results"]
        assert "but it has 'red tram'" in server.search(text="red trams", web=True)["notes"][0]
        for text in ("../secret", str(tmp_path / "secret"), "..", "."):
            assert server.search(text=text, web=True)["examples"]["used"] == 0


@pytest.mark.parametrize(
    "options",
    [
        ["searxng"],
        ["folder"],
        ["folder", "--provider-url", "/no/such"],
        ["openverse", "--provider-url", "a"],
    ],
)
def test_a_provider_without_its_address_is_refused(collection, options):
    assert "as --provider-url" in refusal("serve", collection, "--provider", *options)
