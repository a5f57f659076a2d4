"""A loopback server that speaks Wikimedia Commons' replies and serves 12 images a second."""

import json
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

IMAGES_A_SECOND = 12


class FakeCommons(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.api = f"{self.url}/w/api.php"
        self.lock = threading.Lock()
        self.gate = threading.Event()
        self.reset([])
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reset(self, images):
        self.images = list(images)
        self.replies = {}  # path to a list of (status, headers, body), each used once
        self.requests = []  # (path, parameters, headers, time)
        self.downloading = self.most_at_once = self.next_slot = 0
        self.held_from = None  # images from this number on wait for the gate
        self.gate.clear()

    def close(self):
        self.gate.set()
        self.shutdown()
        self.server_close()

    def image_url(self, number):
        return f"{self.url}/thumb/{number}/330px-Mosby%27s_%28{number}%29.jpg?utm_source=commons"

    def asked(self, prefix):
        return [request for request in self.requests if request[0].startswith(prefix)]

    def answer(self, path, parameters):
        """A status, headers and a body, which may be JSON or an iterator."""
        if path == "/w/api.php":
            return 200, {}, self.search(parameters)
        if path.startswith("/thumb/"):
            return 200, {}, self.download(int(path.split("/")[2]))
        return 404, {}, b"<html>Not here</html>"

    def search(self, parameters):
        start = int(parameters.get("gsroffset", 0))
        end = min(start + min(int(parameters["gsrlimit"]), 50), len(self.images))
        reply = {"batchcomplete": True}
        if end > start:
            # As in the real replies, pages are not in rank order.
            reply["query"] = {"pages": [self.page(n) for n in reversed(range(start, end))]}
        if end < len(self.images):
            reply["continue"] = {"gsroffset": end, "continue": "gsroffset||"}
        return reply

    def page(self, number, kind="jpg"):
        info = {"thumburl": self.image_url(number), "url": f"{self.url}/original/{number}"}
        info["descriptionurl"] = f"{self.url}/wiki/{number}"
        info["extmetadata"] = {
            "Artist": {"value": f'<a href="/user">&lt;Studio&gt; {number}</a>'},
            "LicenseShortName": {"value": "CC0"},
        }
        title = f"File:Picture {number}.{kind}"
        return {"pageid": number, "ns": 6, "title": title, "index": number + 1, "imageinfo": [info]}

    def download(self, number):
        with self.lock:
            self.downloading += 1
            self.most_at_once = max(self.most_at_once, self.downloading)
            self.next_slot = max(self.next_slot, time.monotonic()) + 1 / IMAGES_A_SECOND
            due = self.next_slot
        if self.held_from is not None and number >= self.held_from:
            self.gate.wait(120)
        time.sleep(max(due - time.monotonic(), 0))
        with self.lock:
            self.downloading -= 1
        return self.images[number]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, target = self.server, urlsplit(self.path)
        parameters = dict(parse_qsl(target.query))
        server.requests.append((target.path, parameters, self.headers, time.monotonic()))
        if server.replies.get(target.path):
            status, headers, body = server.replies[target.path].pop(0)
        else:
            status, headers, body = server.answer(target.path, parameters)
        if isinstance(body, dict):
            body = json.dumps(body).encode()
        if isinstance(body, bytes):
            headers, body = {**headers, "Content-Length": len(body)}, [body]
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.writelines(body)

    def log_message(self, *_):
        pass
