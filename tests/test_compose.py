"""No Docker engine is needed: Linux namespaces give each service its host name and its volumes."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from support.pipeline import PROJECT, program, running, upload, wait_for

OURS = "indexer", "gateway", "fetcher-1", "fetcher-2", "featurizer", "trainer", "ranker"


def configuration(folder, *files, **variables):
    """From a copy, so that a developer's own .env counts for nothing."""
    for name in ("compose.yaml", *files):
        shutil.copy(PROJECT / name, folder)
    chosen = [f"--file={name}" for name in ("compose.yaml", *files)]
    arguments = [program("docker-compose"), *chosen, "config", "--format=json"]
    environment = {name: str(value) for name, value in variables.items()}
    return subprocess.run(
        arguments, cwd=folder, env=environment, capture_output=True, text=True, check=False
    )


def services(folder, photos, *files):
    done = configuration(folder, *files, PHOTOS=photos, GRAFANA_PASSWORD="chosen")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["services"]


def test_every_container_is_confined(tmp_path, photos):
    found = services(tmp_path, photos, "compose.gpu.yaml")
    assert found.keys() == {*OURS, "prometheus", "grafana"}
    for service in found.values():
        assert service["healthcheck"]["test"]
        assert service["user"].partition(":")[0] not in ("0", "root")
        assert {port["host_ip"] for port in service.get("ports", [])} <= {"127.0.0.1"}
        for volume in (each for each in service["volumes"] if each["type"] == "bind"):
            assert volume["read_only"]
            assert Path(volume["source"].replace(str(tmp_path), str(PROJECT))).is_dir()
    with_gpu = {name for name, service in found.items() if "nvidia" in str(service.get("deploy"))}
    assert with_gpu == {"indexer", "featurizer", "trainer", "ranker"}
    assert "choose a GRAFANA_PASSWORD" in configuration(tmp_path, PHOTOS=photos).stderr
    assert "set PHOTOS" in configuration(tmp_path, GRAFANA_PASSWORD="chosen").stderr

    provisioning = PROJECT / "dashboards/grafana/provisioning"
    (provider,) = yaml.safe_load((provisioning / "dashboards/flyrank.yaml").read_text())[
        "providers"
    ]
    assert provider["options"]["path"] in [each["target"] for each in found["grafana"]["volumes"]]


class Containers:
    """A network of their own, in which nothing else can be reached."""

    def __init__(self, stack, folder, described):
        self._stack, self._folder, self._described = stack, folder, described
        (folder / "hosts").write_text(
            "".join(f"127.0.1.{n} {name}\n" for n, name in enumerate(OURS, 1))
        )
        script = f"{program('ip')} link set lo up && mount --bind hosts /etc/hosts && echo && cat"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._network = stack.enter_context(
            running("unshare", "-rmn", "sh", "-c", script, cwd=folder, **pipes)
        )
        if not self._network.stdout.readline():
            (pytest.fail if os.environ.get("CI") else pytest.skip)(
                "namespaces are not allowed here"
            )

    def start(self, name):
        arguments, environment = self._inside(name, self._described[name]["command"])
        log = self._stack.enter_context((self._folder / f"{name}.log").open("ab"))
        return self._stack.enter_context(running(*arguments, env=environment, stderr=log))

    def execute(self, name, *words):
        arguments, environment = self._inside(name, words)
        return subprocess.run(
            arguments, env=environment, capture_output=True, text=True, check=False
        )

    def is_healthy(self, name):
        return not self.execute(name, *self._described[name]["healthcheck"]["test"][1:]).returncode

    def _inside(self, name, words):
        steps = ["mount -t tmpfs none /srv"]
        for volume in self._described[name]["volumes"]:
            (source := self._folder / volume["source"]).mkdir(exist_ok=True)
            mode, target = "ro" if volume.get("read_only") else "rw", volume["target"]
            steps += [
                f"mkdir {target}",
                f"mount --bind -o {mode} {shlex.quote(str(source))} {target}",
            ]
        (temporary := self._folder / name).mkdir(exist_ok=True)
        steps.append(f"mkdir /srv/tmp && mount --bind {shlex.quote(str(temporary))} /srv/tmp")
        script = " && ".join([*steps, 'exec "$@"'])
        enter = [
            "nsenter",
            f"--target={self._network.pid}",
            "-U",
            "-m",
            "-n",
            "--preserve-credentials",
        ]
        # What the image would give it.
        image = os.environ | {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "TMPDIR": "/srv/tmp",
        }
        return [*enter, "unshare", "-m", "sh", "-c", script, "sh", *words], image | self._described[
            name
        ]["environment"]


def test_the_services_run_as_described_over_tcp_with_curve(tmp_path, photos, tiny_model, server):
    (tmp_path / "flyrank.env").write_text(f"FLYRANK_MODEL={tiny_model}\n")
    with ExitStack() as stack:
        containers = Containers(stack, tmp_path, services(tmp_path, photos))

        def flyrank(*words):
            done = containers.execute("gateway", "flyrank", *words)
            assert done.returncode == 0, done.stderr
            return done.stdout

        def search():
            found = flyrank("search", "tram", "--like", "/srv/photos/red-003.jpg", "--tick", "7")
            return found.replace("/srv/photos", str(photos)).splitlines()

        assert not containers.is_healthy("ranker")
        processes = {"indexer": containers.start("indexer")}
        wait_for(lambda: containers.is_healthy("indexer"), "the indexer")
        processes |= {name: containers.start(name) for name in OURS[1:]}
        for name in OURS:
            wait_for(lambda name=name: containers.is_healthy(name), f"the {name}")
        wait_for(lambda: json.loads(flyrank("status", "--json"))["items"] == 90, "indexing")
        query = {"text": "tram", "positives": [upload(photos / "red-003.jpg"), {"item": 7}]}
        expected = [result["path"] for result in server.search(**query)["results"]]
        assert search() == expected
        assert "http://127.0.0.1:8750/#token=" in flyrank("status")
        for name in ("ranker", "gateway"):
            processes[name].kill()
            processes[name].wait()
            containers.start(name)
            wait_for(lambda name=name: containers.is_healthy(name), f"the new {name}")
            assert search() == expected

        listening = containers.execute("gateway", "ss", "-Hltn").stdout
        assert (
            len(listening.splitlines()) == len(OURS) + 2 + 2
        )  # publishers, and the gateway's ports
        # A peer's greeting names its mechanism, once it has ours.
        greeting = """import socket
with socket.create_connection(("trainer", 7100)) as peer:
    peer.sendall(b"\\xff" + bytes(8) + b"\\x7f\\x03")
    print(peer.makefile("rb").read(17)[12:].decode())"""
        assert containers.execute("ranker", "python", "-c", greeting).stdout == "CURVE\n"
    assert not [path for path in tmp_path.rglob("*") if path.is_socket()]
    lines = [line for name in OURS for line in (tmp_path / f"{name}.log").read_text().splitlines()]
    assert {json.loads(line)["level"] for line in lines} <= {"info", "warning"}
