import base64
import io
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from flyrank_protocol import api
from flyrank_protocol.client import connect, part
from flyrank_protocol.errors import BadInput, NoQuery, NotFound, Unauthorized, Unavailable, Unusable
from flyrank_protocol.notebook import Gallery
from support import made
from support.pipeline import code_in, free_port, items_of, serve, upload


@pytest.fixture
def client(server):
    with connect(server.collection) as client:
        yield client


def items(ranking):
    return [result.item for result in ranking.results]


def test_it_imports_nothing_heavy():
    script = (
        "import sys, flyrank_protocol.client; print(*{m.partition('.')[0] for m in sys.modules})"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert loaded.isdisjoint(["numpy", "PIL", "torch", "aiohttp", "zmq", "asyncio", "flyrank"])


def test_the_manuals_examples_run_and_pass_a_type_check(collection, photos, tmp_path):
    script = "".join(code_in("docs/clients.md", "python", e) for e in ("import connect", "as live"))
    (tmp_path / "script.py").write_text(script)
    (tmp_path / "our-dog.jpg").write_bytes((photos / "red-003.jpg").read_bytes())
    environment = os.environ | {"FLYRANK_COLLECTION": str(collection)}
    with serve(collection) as server:
        subprocess.run([sys.executable, "script.py"], cwd=tmp_path, env=environment, check=True)
        assert server.call("GET", "/v1/concepts")["concepts"][0]["name"] == "the dog"
    pytest.importorskip("mypy")
    (tmp_path / "script.py").write_text(f"{script}client.search('dog', k='many')\n")
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "script.py"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=False,
    )
    (complaint,) = (line for line in checked.stdout.splitlines() if ": error:" in line)
    assert 'Argument "k"' in complaint


def test_a_picture_is_the_same_example_in_every_form(server, client, photos):
    path = photos / "blue-011.jpg"
    expected, image = items_of(server.search(positives=[upload(path)])), Image.open(path)
    pixels = np.asarray(image)
    forms = [
        io.BytesIO(path.read_bytes()),
        path,
        str(path),
        path.read_bytes(),
        image,
        pixels,
        pixels[None],
        [pixels, pixels],
    ]
    forms += [image.convert("RGBA"), np.asarray(image.convert("RGBA")), np.asfortranarray(pixels)]
    assert [items(client.search(like=each)) == expected for each in forms] == [True] * len(forms)


@pytest.mark.parametrize("mode", ["RGB", "P", "CMYK", "YCbCr"])
def test_a_large_turned_image_of_any_mode_finds_its_photo(client, photos, mode):
    upright = Image.open(path := photos / "green-004.jpg").resize((1500, 1000))
    exif = Image.Exif()
    exif[274] = 6
    turned = Image.open(io.BytesIO(made.encoded(made.stored_as(upright, 6), exif=exif)))
    assert client.search(like=turned.convert(mode)).results[0].path == str(path)


def test_a_large_array_is_reduced_and_a_part_of_anything_is_an_example(client, photos):
    left, right = (Image.open(photos / name) for name in ("red-003.jpg", "blue-011.jpg"))
    both = np.hstack([np.asarray(each.resize((3001, 2002))) for each in (left, right)])
    assert client.search(like=[both] * 8).settled  # 288 MB as they are
    assert client.search(like=part(both, 0.5, 0, 1, 1)).results[0].path == right.filename


def test_a_lost_query_is_opened_again_once_and_as_it_stood(server, client):
    def lose(live):
        server.call("DELETE", f"/v1/queries/{live.id}")

    def labels(live):
        return {each.item: each.positive for each in live.state().labels}

    with client.open(like=1, keep=False) as live, ThreadPoolExecutor(3) as threads:
        live.change(text="dog", unwanted=(words := ["snow"]))
        words.append("tram")
        live.clear(1)
        live.tick(2)
        live.cross(2)
        before = server.metric("flyrank_open_queries")
        lose(live)
        list(threads.map(live.tick, [7, 8, 9]))
        assert labels(live) == {2: False, 7: True, 8: True, 9: True}
        assert live.state().fields.unwanted == ["snow"]
        assert server.metric("flyrank_open_queries") <= before
    with client.open("dog") as live:
        asked = {each.item for each in live.questions(3)}
        lose(live)
        assert asked.isdisjoint(each.item for each in live.questions(3))
        live.tick([3, 4])
        server.call("DELETE", f"/v1/concepts/{live.state().concept.concept}")
        lose(live)
        assert labels(live) == {3: True, 4: True}
        server.call("DELETE", f"/v1/concepts/{live.state().concept.concept}")


def test_it_waits_for_the_server_behind_a_proxy(commons):
    away, back = (502, {}, b"<html>Bad Gateway</html>"), (200, {}, {"concepts": []})
    commons.replies = {"/v1/concepts": [away, back], "/healthz": [away] * 5 + [back]}
    assert connect(commons.url, token="a").concepts() == []
    with pytest.raises(Unavailable, match="No flyrank is at"):
        connect(commons.url, token="a").concepts()


def test_vectors_and_items_in_every_form(client):
    import torch

    one, two = client.vector(3), client.vector(6)
    expected = items(client.search(like=[api.Example(vector=one), api.Example(vector=two)]))
    matrix = np.array([one, two], np.float32)
    forms = (
        [one, two],
        matrix,
        matrix.astype(np.float16),
        list(matrix),
        torch.tensor(matrix, requires_grad=True),
    )
    assert all(items(client.search(like=each)) == expected for each in forms)
    assert (
        client.search(like=one).results[0].item
        == client.search(like=matrix[0]).results[0].item
        == 3
    )
    expected = items(client.search(like=[3, 6], k=np.int64(5)))
    forms = (
        np.array([3, 6]),
        {3, np.int32(6)},
        range(3, 7, 3),
        [client.item(3), client.search(like=6).results[0]],
    )
    assert all(items(client.search(like=each, k=5)) == expected for each in forms)


@pytest.mark.parametrize(
    ("like", "kind", "cause"),
    [
        ("/no/such.jpg", BadInput, "/no/such.jpg cannot be read"),
        (np.zeros((3, 40, 40), np.uint8), BadInput, "colours last"),
        (np.zeros((40, 40, 3)), BadInput, "a picture is uint8"),
        (np.ones(5), BadInput, "has 5 numbers"),
        (np.full(128, np.nan), BadInput, "NaN"),
        (io.StringIO("a.jpg"), BadInput, "rb"),
        (api.Example(image=np.zeros((2, 2))), BadInput, "`part` crops"),
        (np.array([True, False]), BadInput, "bool"),
        (None, BadInput, "NoneType is no example"),
        (9999, NotFound, "no item 9999"),
        (b"words", Unusable, "not a JPEG"),
    ],
)
def test_a_bad_example_raises_its_cause(client, like, kind, cause):
    with pytest.raises(kind, match=cause):
        client.search(like=like)


def test_rankings_stream_until_the_query_has_settled(client, commons):
    commons.held_from, used = 1, []
    with client.open("tram", like=[commons.image_url(n) for n in range(4)], keep=False) as live:
        for ranking in live.rankings():
            used.append(ranking.examples.used)
            if used[-1]:
                commons.gate.set()
        assert (1 in used, used[-1], ranking.settled) == (True, 4, True)
        assert live.page(10, 5) == ranking.results[10:15]
        assert [each.item for each in live.results(30)] == items(ranking)[:30]
        with pytest.raises(NotFound, match="no item"):
            live.tick(9999)
        assert live.state().revision == 1
    with pytest.raises(NoQuery):
        live.matches()
    with client.open(like=b"words", keep=False) as live, pytest.raises(Unusable):
        live.settled()


def test_a_notebook_gets_thumbnails_that_hold_no_secret(server, client):
    ranking = client.search("red")
    page = ranking._repr_html_()
    assert page.count("<img") == 24
    assert "and 66 more" in page
    assert base64.b64encode(client.thumbnail(ranking.results[0].item)).decode() in page
    assert server.token not in page
    assert ranking.results[0].signature not in page
    assert client.show(ranking.results[:30])._repr_html_().count("<img") == 30
    assert pickle.loads(pickle.dumps(ranking)) == ranking
    names = [api.Result(1, '"><script>', 0, signature) for signature in ("signed", None)]
    assert "<script>" not in Gallery(names, client.thumbnail)._repr_html_()


def test_threads_share_it_and_its_connections_are_kept(server, client):
    expected = [items(client.search(like=item)) for item in range(1, 41)]
    assert len(client.http._idle) == 1
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(lambda n: items(client.search(like=n)), range(1, 41))) == expected


def test_a_server_is_found_by_its_link_or_else_the_cause_is_named(server, tmp_path):
    assert (
        connect(server.link).status().items
        == connect(server.url, token=server.token).status().items
    )
    with pytest.raises(Unauthorized):
        connect(f"{server.url}/#token=wrong").status()
    with pytest.raises(BadInput, match="needs its #token"):
        connect(server.url)
    with pytest.raises(BadInput, match=r"starts with http:// or https://\.$"):
        connect("127.0.0.1:1/#token=secret")
    with pytest.raises(Unavailable, match="No server runs"):
        connect(tmp_path)
    with pytest.raises(Unavailable, match="cannot be reached"):
        connect(f"http://127.0.0.1:{free_port()}/#token=a").status()


def test_a_small_part_of_a_large_image_keeps_its_detail():
    large = Image.new("RGB", (3000, 2000))
    for picture in (large, np.asarray(large)):
        assert Image.open(io.BytesIO(part(picture, 0, 0, 0.1, 0.1).image)).size == large.size
