import os
import stat
from ipaddress import IPv4Address, IPv6Address, ip_address

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flyrank.fetcher.guard import is_public
from support.pipeline import flyrank, serve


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
    family = psutil.Process(server.process.pid).children(recursive=True)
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
