import asyncio
import time
from queue import SimpleQueue

import pytest
from yarl import URL

from flyrank.core.runtime.settings import Settings
from flyrank.fetcher.service import Fetcher
from flyrank.gateway.dispatch.permits import Hosts
from flyrank_protocol.errors import Unusable
from flyrank_protocol.messages import Cancel, Download, Downloaded, EmbedPixels
from support.pipeline import names_of, serve, settled, wait_for


def test_rankings_stream_out_as_images_arrive_within_the_rules(server, commons):
    commons.held_from = 1
    with server.live(text="tram", web=True, k=30) as (_, rankings):
        first = next(each for each in rankings if each["examples"]["used"])
        assert first["examples"] == {"used": 1, "pending": 49, "failed": []}
        assert not first["settled"]
        commons.gate.set()
        used = []
        for ranking in rankings:
            used.append(ranking["examples"]["used"])
            if ranking["settled"]:
                break
    assert used == sorted(used)
    assert used[-1] == 50
    assert len(set(used)) > 5
    assert all(name.startswith("green") for name in names_of(ranking))
    assert commons.most_at_once == 2
    # The top 50 by rank, with the addresses exactly as given, and never an original.
    wanted = {URL(commons.image_url(n), encoded=True).raw_path for n in range(50)}
    assert sorted(path for path, *_ in commons.requests) == sorted({*wanted, "/w/api.php"})
    agents = {headers["User-Agent"] for _, _, headers, _ in commons.requests}
    assert agents == {"flyrank/0.1.0 (ops@example.org)"}


def test_the_download_limit_spans_queries_and_a_change_keeps_what_came(server, commons):
    commons.images = commons.images[:6]
    with server.live(text="red", web=True) as (path, one), server.live(text="dog", web=True) as two:
        assert settled(one)["examples"]["used"] == settled(two[1])["examples"]["used"] == 6
        assert commons.most_at_once == 2
        asked = len(commons.requests)
        server.call("PATCH", path, {"negatives": [{"item": 1}]})
        assert settled(one, 2)["examples"]["used"] == 7
        assert len(commons.requests) == asked


def test_nothing_is_asked_of_the_web_without_the_switch(server, commons):
    server.search(text="tram")
    assert commons.requests == []


def test_words_are_not_read_as_search_syntax(server, commons):
    commons.images = []
    server.search(text='-tram OR insource:"snow" & ' + "x" * 400, web=True)
    ((_, parameters, _, _),) = commons.requests
    assert parameters["gsrsearch"].startswith("filetype:bitmap tram or insource snow xxx")
    assert (len(parameters["gsrsearch"]), parameters["iiurlwidth"]) == (300, "330")


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        ((200, {}, {"batchcomplete": True}), "found no images"),
        ((200, {}, {"query": {"pages": [{"title": "File:A.jpg", "index": 1}]}}), "found no images"),
        ((200, {}, {"error": {"code": "cirrussearch-too-busy-error", "info": "Busy"}}), "too-busy"),
        ((200, {}, b"<html>Hello</html>"), "not a list of images"),
        ((200, {}, b'{"deep": ' + b"[" * 100_000), "not a list of images"),
        ((403, {}, b"Forbidden"), "HTTP 403"),
        ((500, {}, b"<html>Oops</html>"), "HTTP 500"),
    ],
)
def test_when_the_provider_fails_the_text_ranking_stands(server, commons, reply, why):
    commons.replies["/w/api.php"] = [reply]
    ranking = server.search(text="tram", web=True)
    assert ranking["settled"]
    assert ranking["results"] == server.search(text="tram")["results"]
    assert why in ranking["notes"][0]


def test_twins_count_once_and_useless_images_are_explained(server, commons):
    commons.images = [b"<html>no picture</html>"] * 2
    twin = commons.page(1) | {"title": "File:Picture 0.tif"}
    commons.replies["/w/api.php"] = [(200, {}, {"query": {"pages": [twin, commons.page(0)]}})]
    ranking = server.search(text="tram", web=True)
    assert [each["example"] for each in ranking["examples"]["failed"]] == [commons.image_url(0)]
    assert "none of its images could be used" in ranking["notes"][0]
    assert ranking["results"] == server.search(text="tram")["results"]


def test_retry_after_is_obeyed_and_the_image_is_tried_again(server, commons):
    url = commons.image_url(0)
    commons.replies[URL(url, encoded=True).raw_path] = [(429, {"Retry-After": "1"}, b"Slow down")]
    assert server.search(positives=[{"url": url}])["examples"]["used"] == 1
    refused, served = (when for *_, when in commons.requests)
    assert served - refused >= 1


def test_a_search_out_of_budget_gives_the_best_so_far(server, commons):
    commons.held_from = 0
    ranking = server.search(text="tram", positives=[{"url": commons.image_url(0)}], budget=1.5)
    assert (ranking["settled"], ranking["examples"]["pending"]) == (False, 1)
    assert ranking["results"] == server.search(text="tram")["results"]


def test_a_live_query_out_of_budget_settles_and_a_change_tries_again(server, commons):
    commons.held_from = 0
    query = {"text": "tram", "positives": [{"url": commons.image_url(0)}], "budget": 0.2}
    with server.live(**query) as (path, rankings):
        assert "budget" in settled(rankings)["examples"]["failed"][0]["reason"]
        commons.gate.set()
        server.call("PATCH", path, {"budget": None})
        assert settled(rankings, 2)["examples"] == {"used": 1, "pending": 0, "failed": []}


def test_settings_for_more_examples_the_papers_trainer_and_expiry(
    server, collection, commons, web_options
):
    options = "--web-examples", 55, "--trainer", "paper", "--idle-seconds", 1
    with serve(collection, *web_options, *options) as paper:
        ranking = paper.search(text="tram", web=True, k=30)
        assert ranking["examples"]["used"] == 55
        assert commons.asked("/w/")[1][1]["gsroffset"] == "50"
        assert all(name.startswith("green") for name in names_of(ranking))
        # In the paper, the text only finds the examples.
        example = [{"item": 1}]
        alone = paper.search(positives=example)["results"]
        assert paper.search(text="dog", positives=example)["results"] == alone
        assert server.search(positives=example)["results"] != alone

        path = f"/v1/queries/{paper.call('POST', '/v1/queries', {'text': 'red'})['query']}"
        wait_for(lambda: b"open_queries 0.0" in paper.request("GET", "/metrics").body, "expiry")
        assert paper.request("DELETE", path).status == 404


def test_wikimedias_hosts_share_a_bandwidth_and_a_long_pause_fails_at_once():
    async def check():
        hosts = Hosts()
        host = hosts.of(URL("https://upload.wikimedia.org/a.jpg"))
        assert host is hosts.of(URL("https://thumb.wikimedia.org/a.jpg"))
        assert host is not hosts.of(URL("https://notwikimedia.org/a.jpg"))
        started = time.monotonic()
        for permit in [await host.acquire(), await host.acquire()]:
            permit.release(size=250_000)
        permit = await host.acquire()
        assert time.monotonic() - started >= 500_000 * 8 / 25e6 - 0.001
        permit.release(retry_after=600)
        with pytest.raises(Unusable, match="left alone"):
            await host.acquire()

    asyncio.run(check())


def test_sending_a_query_again_retries_what_failed(server, commons):
    commons.images = commons.images[:2]
    commons.replies["/w/api.php"] = [(500, {}, b"Oops")]
    commons.replies["/flaky"] = [(500, {}, b"Oops"), (200, {}, commons.images[0])]
    with server.live(text="red", web=True, positives=[{"url": f"{commons.url}/flaky"}]) as live:
        path, rankings = live
        assert settled(rankings)["examples"]["used"] == 0
        server.call("PATCH", path, {"k": 5})
        assert settled(rankings, 2)["examples"]["used"] == 0
        server.call("PATCH", path, {})
        ranking = settled(rankings, 3)
    assert (ranking["examples"]["used"], ranking["notes"]) == (3, [])


def test_a_picture_that_is_cancelled_while_it_downloads_is_not_decoded(indexed, commons):
    sent, commons.held_from = SimpleQueue(), 0
    fetcher = Fetcher(Settings(collection=indexed, allow_host=["127.0.0.1"]), sent.put)
    cancelled, wanted = (
        Download(commons.image_url(job), job=job, seconds={"queue_wait_fetcher": 0})
        for job in (1, 2)
    )
    fetcher.handle([cancelled])
    fetcher.notice(Cancel(1))
    commons.gate.set()
    assert isinstance(sent.get(timeout=60), Downloaded)
    fetcher.handle([wanted])
    following = [sent.get(timeout=60) for _ in range(2)]
    assert [(type(each), each.job) for each in following] == [(Downloaded, 2), (EmbedPixels, 2)]


def test_web_examples_count_towards_the_memory_limit(collection, commons, web_options):
    with (
        serve(collection, *web_options) as server,
        server.live(text="tram", web=True) as (path, rankings),
    ):
        assert settled(rankings)["examples"]["used"] == 50
        vectors = 50 * 4 * len(server.call("GET", f"{path}/weights")["w"])
        wait_for(lambda: server.metric("flyrank_held_bytes") >= vectors, "them to be counted")
