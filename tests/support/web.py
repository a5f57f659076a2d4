"""Beside Commons: Openverse and SearXNG with their limits, and hosts that misbehave."""

import itertools
import time

from support.commons import FakeCommons


class FakeWeb(FakeCommons):
    def reset(self, images):
        super().reset(images)
        self.quota = {"anon_burst": 20, "anon_sustained": 200}

    def answer(self, path, parameters):
        match path.strip("/").split("/"):
            case ["v1", "images"]:
                return self.openverse(parameters)
            case ["searx", "search"]:
                return self.searxng(parameters)
            case ["picture", number, *_]:
                return 200, {}, self.images[int(number)]
            case ["hostile", way, *_]:
                return self.misbehave(way, path)
        return super().answer(path, parameters)

    def picture_url(self, number, kind="small"):
        return f"{self.url}/picture/{number}/{kind}"

    def openverse(self, parameters):
        size, page = int(parameters["page_size"]), int(parameters["page"])
        if size > 20 or size * page > 240:
            return 401, {}, {"detail": "That needs a token."}
        if not min(self.quota.values()):
            return 429, {"Retry-After": "60"}, {"detail": "Request was throttled."}
        self.quota = {name: left - 1 for name, left in self.quota.items()}
        headers = {f"x-ratelimit-available-{name}": left for name, left in self.quota.items()}
        numbers = range(len(self.images))
        results = [
            {
                "title": f"Picture {n}" if n else None,
                "url": self.picture_url(n, "source"),
                "thumbnail": self.picture_url(n, "proxied"),
                "source": "wikimedia" if n % 2 else "flickr",
                "creator": f"Studio {n}" if n else None,
                "license": "by-sa" if n % 2 else "cc0",
                "license_version": "1.0",
                "foreign_landing_url": f"{self.url}/page/{n}",
                "mature": False,
            }
            for n in numbers[(page - 1) * size : page * size]
        ]
        return 200, headers, {"page_count": -(-len(numbers) // size), "results": results}

    def searxng(self, parameters):
        if "!!" in parameters["q"]:
            return 302, {"Location": "/elsewhere"}, b""
        # As with real engines, pages overlap.
        first = 25 * (int(parameters["pageno"]) - 1)
        results = [
            {
                "img_src": self.picture_url(n, "full"),
                "thumbnail_src": ["", "data:image/gif;base64,R0lG", self.picture_url(n)][n % 3],
                "url": f"{self.url}/page/{n}",
                "title": f"Picture {n}",
            }
            for n in range(len(self.images))[first : first + 30]
        ]
        return 200, {}, {"results": results, "unresponsive_engines": []}

    def misbehave(self, way, path):
        if way == "silent":
            self.gate.wait(120)
        return {
            "forbidden": (403, {}, b"<html>Go away</html>"),
            "throttled": (429, {"Retry-After": "600"}, b"Slow down"),
            "silent": (200, {}, b""),
            "empty": (200, {}, b""),
            "html": (200, {"Content-Type": "image/jpeg"}, b"<html>Please log in</html>"),
            "loop": (302, {"Location": path}, b""),
            "trickle": (200, {}, self.trickle()),
            "endless": (200, {}, itertools.repeat(bytes(2**20))),
        }[way]

    def trickle(self):
        while not self.gate.is_set():
            yield b" "
            time.sleep(0.2)
