"""A plain client of the TCP port."""

import itertools
import socket

import msgpack


def connect(address):
    return socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2])), timeout=60)


class Wire:
    def __init__(self, server, *, greet=True):
        self.socket = connect(server.tcp)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.replies = msgpack.Unpacker(self.socket.makefile("rb", buffering=0))
        self._ids = itertools.count(1)
        if greet:
            self.send(token=server.token)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        del self.replies
        self.socket.close()

    def send(self, **message):
        self.socket.sendall(msgpack.packb(message))

    def start(self, method, path, body=None):
        self.send(id=(asked := next(self._ids)), method=method, path=path, body=body)
        return asked

    def ask(self, method, path, body=None):
        """The last reply, with the bodies of all its parts."""
        asked, parts = self.start(method, path, body), []
        while (reply := next(self.replies)).get("more"):
            parts.append(reply["body"])
        assert reply["id"] == asked
        return reply | {"body": b"".join(parts)} if parts else reply
