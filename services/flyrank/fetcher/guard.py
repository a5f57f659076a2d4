"""Keeps downloads away from private addresses, on every redirect."""

import socket
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address

from aiohttp import ClientHandlerType, ClientRequest, ClientResponse, ThreadedResolver
from aiohttp.abc import ResolveResult
from yarl import URL

from flyrank_protocol.errors import Unusable

_ENDS_IN_IPV4 = IPv6Network("64:ff9b::/96"), IPv6Network("::/96"), IPv6Network("::ffff:0:0/96")


def is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv6Address):
        if any(address in network for network in _ENDS_IN_IPV4):
            return is_public(IPv4Address(address.packed[-4:]))
        if address.sixtofour:
            return is_public(address.sixtofour)
        if address.is_site_local or address.is_reserved:
            return False
    return address.is_global and not address.is_multicast


class Guard(ThreadedResolver):
    """A resolver for names, and a middleware for the literal addresses that never reach one."""

    def __init__(self, allowed_hosts: Iterable[str]) -> None:
        super().__init__()
        self._allowed = {host.lower().strip("[]") for host in allowed_hosts}

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        found = await super().resolve(host, port, family)
        for each in found:
            self._check(host, ip_address(each["host"]))
        return found

    async def middleware(self, request: ClientRequest, send: ClientHandlerType) -> ClientResponse:
        self.check_url(request.url)
        return await send(request)

    def check_url(self, url: URL) -> None:
        if url.scheme not in ("http", "https") or not url.raw_host:
            raise Unusable("not an http or https address", cause="address")
        try:
            address = ip_address(url.raw_host)
        except ValueError:
            return
        self._check(url.raw_host, address)

    def _check(self, host: str, address: IPv4Address | IPv6Address) -> None:
        if host.lower() not in self._allowed and not is_public(address):
            reason = f"{host} is not a public address, and --allow-host does not name it"
            raise Unusable(reason, cause="address")
