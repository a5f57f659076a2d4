"""Drives flyrank from outside, as a user's program would."""

import base64
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

PROJECT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "flyrank"]
# An installed flyrank has its bytecode. Without any, each process would compile its source anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def program(name):
    """Its path. CI has them all, and elsewhere a test that lacks one is skipped."""
    if not (path := shutil.which(name)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def running(*arguments, **options):
    with subprocess.Popen(list(map(str, arguments)), **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def wait_for(condition, what, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return value


def command(verb, collection, *arguments):
    return [*COMMAND, *verb.split(), "--collection", str(collection), *map(str, arguments)]


def flyrank(verb, collection, *arguments, check=True, **options):
    done = subprocess.run(
        command(verb, collection, *arguments),
        capture_output=True,
        text=True,
        errors="surrogateescape",
        check=False,
        **options,
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == 0 or not check, done.stderr
    return done


def refusal(verb, collection, *arguments, code=2, **options):
    """The one line with which a command is refused."""
    done = flyrank(verb, collection, *arguments, check=False, **options)
    assert done.returncode == code, done.stderr
    (line,) = done.stderr.splitlines()
    return line


def with_start_up_code(tmp_path, code):
    """Options under which each of flyrank's processes first runs some code."""
    (folder := tmp_path / "start-up").mkdir()
    (folder / "sitecustomize.py").write_text(code)
    return {"env": os.environ | {"PYTHONPATH": str(folder)}}


def status(collection):
    return json.loads(flyrank("status", collection, "--json").stdout)


def upload(image):
    data = image if isinstance(image, bytes) else Path(image).read_bytes()
    return {"image": base64.b64encode(data).decode()}


def items_of(ranking):
    return [result["item"] for result in ranking["results"]]


def names_of(ranking):
    return [Path(result["path"]).name for result in ranking["results"]]


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def code_in(page, language, holding):
    """The example on a page of the manual that holds some text."""
    blocks = re.findall(rf"```{language}\n(.*?)```", (PROJECT / page).read_text(), re.DOTALL)
    (found,) = (block for block in blocks if holding in block)
    return found


class Reply(NamedTuple):
    status: int
    headers: object
    body: bytes

    def json(self):
        return json.loads(self.body)


class Client:
    def __init__(self, collection):
        self.collection = Path(collection)
        announcement = json.loads((self.collection / "gateway.json").read_text())
        self.url, self.token, self.tcp = (announcement[name] for name in ("url", "token", "tcp"))

    @contextmanager
    def open(self, method, path, body=None, headers=None):
        connection = HTTPConnection(self.url.removeprefix("http://"), timeout=120)
        if headers is None:
            headers = {"Authorization": f"Bearer {self.token}"}
        try:
            data = body if body is None or isinstance(body, bytes) else json.dumps(body)
            connection.request(method, path, data, headers)
            with connection.getresponse() as response:
                yield response
        finally:
            connection.close()

    def request(self, method, path, body=None, headers=None):
        with self.open(method, path, body, headers) as response:
            return Reply(response.status, response.headers, response.read())

    def call(self, method, path, body=None):
        reply = self.request(method, path, body)
        assert reply.status < 300, reply.body
        return reply.json() if reply.body else None

    def search(self, **query):
        return self.call("POST", "/v1/search", query)

    def status(self):
        return self.call("GET", "/v1/status")

    @contextmanager
    def live(self, **query):
        """A live query's path, and an iterator over its rankings."""
        path = f"/v1/queries/{self.call('POST', '/v1/queries', query)['query']}"
        with self.open("GET", f"{path}/events") as stream:
            yield path, (json.loads(line[6:]) for line in stream if line.startswith(b"data: "))
        self.request("DELETE", path)

    def wait_until_indexed(self):
        def finished():
            state = self.status()
            return state["indexing"] and not state["indexing"]["running"] and state

        return wait_for(finished, "indexing to end")

    def metric(self, name, **labels):
        """The sum of its series that have these labels."""
        text = self.request("GET", "/metrics").body.decode()
        samples = (s for family in text_string_to_metric_families(text) for s in family.samples)
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

    def supervisor(self):
        return psutil.Process(self.process.pid)

    def processes(self):
        """Those that `serve` runs, by name."""
        found = {}
        for child in self.supervisor().children():
            with suppress(psutil.Error, ValueError):  # it is ending, or starting
                found[(words := child.cmdline())[words.index("run") + 1]] = child
        return found

    def worker(self, name):
        return psutil.Process(wait_for(lambda: self.status()["workers"].get(name), name)["pid"])


def settled(rankings, revision=1):
    return next(each for each in rankings if each["settled"] and each["revision"] == revision)


@contextmanager
def serve(collection, *arguments, **options):
    """A client of a running server, with the `process` that serves and its `log()`."""
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            command("serve", collection, "--port", 0, *arguments),
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            **options,
        )

        def read_log():
            return os.pread(log.fileno(), 2**28, 0).decode(errors="replace")

        try:
            line = process.stdout.readline()
            assert line, read_log()
            samples = Path(f"{collection}-samples", "collection")
            client = Client(samples if "--samples" in arguments else collection)
            client.process, client.link, client.log = process, line.split()[-1], read_log
            yield client
        finally:
            process.terminate()
            process.communicate(timeout=30)
        assert "Traceback" not in read_log(), read_log()


@contextmanager
def frozen(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        if is_alive(process):
            process.send_signal(signal.SIGCONT)
