import os
import stat
from ipaddress import IPv4Address, IPv6Address, ip_address
from urllib.parse import quote

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect

from flyrank.fetcher.guard import is_public
from support import made
from support.pipeline import flyrank, serve, wait_for
from support.wire import Wire


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def test_every_route_with_user_data_needs_the_token(server):
    paths = server.request("GET", "/openapi.json", headers={}).json()["paths"]
    checked = 0
    for path, operations in paths.items():
        for method in operations if path.startswith("/v1/") else []:
            for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer é"}):
                reply = server.request(
                    method.upper(),
                    path.format(item=1, query="q", key="k", concept="c"),
                    None,
                    headers,
                )
                assert (reply.status, reply.json()["error"]["code"]) == (401, "unauthorized")
            checked += 1
    assert checked == 28
    assert server.request("GET", "/healthz", headers={}).json() == {"ready": True}
    assert server.token.encode() not in server.request("GET", "/", headers={}).body
    assert server.token not in server.log()


def test_a_signature_opens_one_items_pictures_and_nothing_else(server):
    signature = server.call("GET", "/v1/items/1")["signature"]

    def status(path):
        return server.request("GET", f"/v1/{path}?signature={signature}", headers={}).status

    assert [status("items/1/thumbnail"), status("items/1/file")] == [200, 200]
    assert {status(path) for path in ("items/2/file", "items/1/vector", "items/1", "status")} == {
        401
    }


def test_two_loopback_ports_and_a_private_bus(server):
    family = server.supervisor().children(recursive=True)
    sockets = [each for process in family for each in process.net_connections("inet")]
    listening = {each.laddr for each in sockets if each.status == psutil.CONN_LISTEN}
    ports = {int(address.rpartition(":")[2]) for address in (server.url, server.tcp)}
    assert listening == {("127.0.0.1", port) for port in ports}
    assert server.link == f"{server.url}/#token={server.token}"
    assert mode(server.worker("ranker").environ()["FLYRANK_BUS"]) == 0o700
    assert mode(server.collection / "gateway.json") == mode(server.collection / "token") == 0o600


def test_a_collection_is_its_owners_alone_and_telemetry_leaves_no_trace(
    photos, tiny_model, tmp_path
):
    (home := tmp_path / "home").mkdir()
    (collection := tmp_path / "collection").mkdir(mode=0o755)
    kept = {name: value for name, value in os.environ.items() if not name.startswith("XDG_")}
    environment = {name: value for name, value in kept.items() if "TELEMETRY" not in name}
    environment |= {"HOME": str(home), "CI": ""}
    flyrank("index", collection, photos, "--model", tiny_model, env=environment)
    assert mode(collection) == 0o700
    assert not (home / "intel").exists()


def test_private_addresses_are_refused_unless_allowed(collection, commons):
    urls = [commons.image_url(0), commons.image_url(1).replace("127.0.0.1", "localhost")]
    with serve(collection, "--provider-url", commons.api) as client:
        ranking = client.search(text="red", positives=[{"url": url} for url in urls], web=True)
    assert ranking["examples"]["used"] == 0
    assert all("not a public address" in each["reason"] for each in ranking["examples"]["failed"])
    assert [path for path, *_ in commons.requests] == ["/w/api.php"]


@pytest.mark.parametrize(
    ("target", "reason"),
    [
        ("http://localhost:{port}/thumb/0/a.jpg", "not a public address"),
        ("ftp://127.0.0.1:{port}/a.jpg", "http or https"),
        ("/hop", "too many redirects"),
    ],
)
def test_every_redirect_is_checked(server, commons, target, reason):
    commons.replies["/hop"] = [
        (302, {"Location": target.format(port=commons.server_port)}, b"")
    ] * 20
    ranking = server.search(text="red", positives=[{"url": f"{commons.url}/hop"}])
    assert reason in ranking["examples"]["failed"][0]["reason"]
    assert commons.asked("/thumb") == []


@pytest.mark.parametrize(
    "address",
    [
        *"127.0.0.1 10.1.2.3 192.168.0.9 169.254.0.7 100.64.0.1 224.0.0.1 0.0.0.0".split(),
        *":: ::1 fe80::1 fec0::1 fd00::1 ff02::1".split(),
    ],
)
def test_addresses_that_are_not_public(address):
    assert not is_public(ip_address(address))


@given(st.ip_addresses(v=4) | st.ip_addresses(network="10.0.0.0/8"))
def test_an_ipv4_address_cannot_hide_inside_an_ipv6_one(address):
    wrapped = [IPv6Address(f"{prefix}{address}") for prefix in ("::ffff:", "64:ff9b::", "::")]
    wrapped.append(IPv6Address(0x2002 << 112 | int(address) << 80))
    assert {is_public(each) for each in wrapped} == {is_public(address)}


def test_public_addresses_pass():
    assert is_public(IPv4Address("198.35.26.112"))
    assert is_public(IPv6Address("2620:0:863:ed1a::2:b"))


def test_a_page_of_another_origin_can_neither_read_nor_change_anything(server, commons, page):
    commons.replies["/other"] = [(200, {"Content-Type": "text/html"}, b"<p>Another site</p>")]
    with server.live(text="red", positives=[{"item": 1}]) as (path, _):
        concept = server.call("POST", f"{path}/save", {"name": "private"})["concept"]
    file = (
        server.request("GET", f"/v1/concepts/{concept}").body.decode().replace("private", "planted")
    )
    before = server.call("GET", "/v1/concepts")
    page.goto(server.link)  # as a user who has it open in this very tab
    expect(page.locator("#collection")).to_have_text("90 items")
    page.goto(f"{commons.url}/other")
    script = """async ([url, tcp, picture, concept, file]) => {
        const tried = (path, options) => fetch(path, {credentials: "include", ...options})
            .then(async (reply) => reply.ok || await reply.text(), () => "");
        const shown = (src) => new Promise((done) =>
            Object.assign(new Image(), {onload: () => done(1), onerror: () => done(""), src}));
        const blind = {method: "POST", mode: "no-cors", body: file};
        return Promise.all([
            ...["/v1/status", "/metrics", "/openapi.json", picture].map((p) => tried(url + p)),
            tried(`${url}/v1/concepts/${concept}`, {method: "DELETE"}),
            tried(`${url}/v1/concepts`, blind), tried(tcp, blind), shown(url + picture),
            sessionStorage.length || "",
        ]);
    }"""
    picture = f"/v1/items/1/thumbnail?signature={server.call('GET', '/v1/items/1')['signature']}"
    given = server.url, server.tcp.replace("tcp:", "http:"), picture, concept, file
    assert set(page.evaluate(script, given)) == {""}
    page.evaluate(
        "src => document.body.append(Object.assign(document.createElement('iframe'), {src}))",
        server.link,
    )
    wait_for(
        lambda: page.evaluate("1") and page.frames[-1].url.startswith("chrome-error"), "refusal"
    )
    assert server.call("GET", "/v1/concepts") == before
    server.call("DELETE", f"/v1/concepts/{concept}")


def test_no_request_reads_a_file_outside_the_collection(server, tmp_path):
    secret = made.write_photos(tmp_path, 1, first=900) / "red-900.jpg"
    up = "/.." * 12
    for name in (
        f"{up}{secret}",
        quote(f"{up}{secret}", safe=""),
        str(secret),
        "/../server.py",
        "/%2e%2e/server.py",
    ):
        for place in ("/{}", "{}", "/v1/items/{}/file", "/v1/items/1/file{}", "/v1/concepts/{}"):
            path = "/" + place.format(name).removeprefix("/")
            with Wire(server) as wire:
                assert server.request("GET", path).status == wire.ask("GET", path)["status"] == 404
    assert server.call("GET", f"/v1/folders?under={tmp_path}") == {"folders": []}
    for example in (
        {"url": secret.as_uri()},
        {"url": str(secret)},
        {"image": {"path": str(secret)}},
    ):
        assert server.request("POST", "/v1/search", {"positives": [example]}).status == 400
    label = {"key": "a" * 32, "positive": True, "title": str(secret), "url": secret.as_uri()}
    file = {
        "format": "flyrank-concept",
        "name": "pointing",
        "query": {"text": "red"},
        "labels": [label],
    }
    server.call("POST", "/v1/concepts", file)
    assert server.search(concept="pointing")["examples"]["used"] == 0
    server.call("DELETE", "/v1/concepts/pointing")
