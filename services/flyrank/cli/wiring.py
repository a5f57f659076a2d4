"""Where a process listens: its ports, and its place on the bus."""

import errno
import hashlib
import os
import re
import socket
import stat
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO, NoReturn

import zmq
from msgspec import json

from flyrank.core import files
from flyrank.core.collection.manifest import Layout
from flyrank.core.runtime.settings import Settings
from flyrank_protocol.errors import BadInput, Unavailable
from flyrank_protocol.servers import find_server
from flyrank_protocol.sockets import Network, Ports, Relayed

_SERVICE = r"gateway|(?:fetcher|featurizer|ranker)-[1-9][0-9]*|featurizer|trainer|ranker|indexer"


def service_name(given: str) -> str:
    if not re.fullmatch(_SERVICE, name := "fetcher-1" if given == "fetcher" else given):
        raise BadInput(
            f"There is no service {given!r}: "
            "choose gateway, fetcher-N, featurizer[-N], trainer, ranker[-N] or indexer."
        )
    return name


@contextmanager
def listen(settings: Settings) -> Iterator[list[socket.socket]]:
    """For HTTP, and for MessagePack."""
    ports = {"--port": settings.port, "--tcp-port": settings.tcp_port}
    with ExitStack() as stack:
        yield [stack.enter_context(_listener(settings.host, *each)) for each in ports.items()]


def _listener(host: str, flag: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=1024)
    except (OSError, TypeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise Unavailable(
                f"Port {port} on {host} is in use: choose another with {flag} (0 picks one)."
            ) from error
        raise BadInput(f"Port {port} on {host} cannot be listened on ({error}).") from error


def short_temporary_folder() -> str:
    """A socket's whole path must fit in about 100 bytes."""
    usual = tempfile.gettempdir()
    return usual if len(os.fsencode(usual)) <= 55 else "/tmp"


def claim_collection(settings: Settings) -> BinaryIO:
    """One public server a collection, since there is one `gateway.json`."""

    def taken() -> NoReturn:
        server = find_server(settings.collection)
        where = f" at {server.url}" if server else ""
        raise Unavailable(f"The collection in {settings.collection} is already served{where}.")

    return files.lock(Layout(settings.collection).serve_lock, taken)


def bus_folder(settings: Settings) -> Path:
    """By default one that every process of a collection works out alike, with a short path."""
    digest = hashlib.sha256(os.fsencode(settings.collection.resolve())).hexdigest()[:12]
    folder = settings.bus or Path(short_temporary_folder(), f"flyrank-{os.getuid()}-{digest}")
    if len(os.fsencode(folder.absolute())) > 85:
        raise BadInput(
            f"The bus folder {folder} has too long a path for a socket: keep to 85 bytes."
        )
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise BadInput(f"The bus folder {folder} must be yours alone, with mode 700.")
    return folder.absolute()


def relayed(settings: Settings, described: str) -> Relayed:
    return Relayed(*json.decode(described, type=tuple[str, Ports]), bus_secret(settings))


def network(settings: Settings) -> Network | None:
    if not settings.peer:
        return None
    addresses = {}
    for peer in settings.peer:
        found = re.fullmatch(rf"({_SERVICE})=([\w.-]+):([0-9]{{1,5}})", peer)
        if not (found and 0 < int(found[3]) < 65535):
            raise BadInput(f"--peer {peer!r} is not a service's NAME=HOST:PORT.")
        addresses[found[1]] = found[2], int(found[3])
    if missing := [name for name in ("gateway", *settings.workers) if name not in addresses]:
        raise BadInput(f"No --peer gives the address of the {missing[0]}.")
    return Network(addresses, bus_secret(settings))


def bus_secret(settings: Settings) -> bytes:
    """It lies in the collection, which every process can read and nobody else."""
    if not (path := Layout(settings.collection).bus_key).exists():
        files.create_once(path, zmq.curve_keypair()[1])
    if len(secret := path.read_bytes()) != 40:
        raise BadInput(f"{path} holds no key: delete it, and restart every process.")
    return secret
