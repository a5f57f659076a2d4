"""A real Ray cluster on this machine, in a network of its own that leads nowhere."""

import ctypes
import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from support.pipeline import program, wait_for

_NEW_NETWORK = 0x40000000
_HEAD = "10.99.0.1"
_RAY = str(Path(sys.executable).with_name("ray"))
# A dead node is noticed in seconds, where the default is half a minute.
_QUICK = {"initial_delay_ms": 0, "period_ms": 1000, "timeout_ms": 5000, "failure_threshold": 4}


@contextmanager
def own_network():
    """For this thread, and the processes that it starts."""
    ip, libc = program("ip"), ctypes.CDLL(None)
    with open("/proc/thread-self/ns/net") as usual:
        if libc.unshare(_NEW_NETWORK):
            (pytest.fail if os.environ.get("CI") else pytest.skip)("a network namespace needs root")
        try:
            subprocess.run([ip, "link", "set", "lo", "up"], check=True)
            for number in range(1, 10):
                subprocess.run([ip, "address", "add", f"10.99.0.{number}", "dev", "lo"], check=True)
            yield
        finally:
            assert not libc.setns(usual.fileno(), _NEW_NETWORK)


class Cluster:
    address = f"{_HEAD}:6379"

    def __init__(self, folder):
        self._folder, self._nodes = folder, []
        # Without this file, the head asks the clouds' metadata addresses where it runs.
        (folder / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        self._start("--head", "--include-dashboard=false", f"--temp-dir={folder}", HOME=str(folder))

    def add_node(self):
        return self._start(f"--address={self.address}")

    def processes(self, node):
        return [node, *node.children(recursive=True)]

    def kill(self, node):
        with suppress(psutil.NoSuchProcess):
            for process in self.processes(node):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        node.wait()

    def close(self):
        for node in reversed(self._nodes):
            self.kill(node)

    def _start(self, *arguments, **only_for_the_head):
        number = len(self._nodes) + 1
        environment = {f"RAY_health_check_{name}": str(value) for name, value in _QUICK.items()}
        environment |= {"RAY_USAGE_STATS_ENABLED": "0", "PYTHONUNBUFFERED": "1"}
        caches = {"XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache"))}
        own = f"--node-ip-address=10.99.0.{number}", f"--min-worker-port={10_000 + 1000 * number}"
        own += f"--max-worker-port={10_999 + 1000 * number}", "--dashboard-agent-listen-port=0"
        size = "--num-cpus=1", "--num-gpus=0", f"--object-store-memory={10**8}"
        with (log := self._folder / f"node-{number}.log").open("w") as file:
            node = psutil.Popen(
                [_RAY, "start", "--block", "--disable-usage-stats", *arguments, *own, *size],
                env=os.environ | environment | caches | only_for_the_head,
                stdout=file,
                stderr=file,
            )
        self._nodes.append(node)
        wait_for(lambda: "--block" in log.read_text() or node.poll() is not None, "a node", 120)
        assert node.poll() is None, log.read_text()
        return node


@contextmanager
def cluster():
    with (
        own_network(),
        tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as folder,
        pytest.MonkeyPatch.context() as environment,
    ):
        environment.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
        started = Cluster(Path(folder))
        try:
            yield started
        finally:
            started.close()
