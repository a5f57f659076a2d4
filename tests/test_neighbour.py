import math
import os
import subprocess
import sys

import psutil
import pytest
from playwright.sync_api import expect

from flyrank.core.runtime import capacity, device
from flyrank.core.runtime.settings import Settings
from flyrank_protocol.client import connect
from support.pipeline import (
    code_in,
    flyrank,
    free_port,
    items_of,
    program,
    running,
    serve,
    upload,
    wait_for,
)

GB = 2**30


def test_threads_caps_all_processes_together(collection, photos, server):
    with serve(collection, "--threads", 1) as capped:
        query = {"text": "red", "positives": [upload(photos / "red-003.jpg")]}
        assert items_of(capped.search(**query)) == items_of(server.search(**query))
        family = capped.supervisor().children(recursive=True)
        threads = [thread.id for process in family for thread in process.threads()]
        assert len({core for thread in threads for core in os.sched_getaffinity(thread)}) == 1
        assert capped.worker("ranker").environ()["NUMBA_NUM_THREADS"] == "1"


def machine(root, cgroup, files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    files |= {"proc/self/cgroup": cgroup, "proc/meminfo": f"MemAvailable: {64 * 2**20} kB"}
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return root


@pytest.mark.parametrize(
    ("cgroup", "files", "cores", "memory"),
    [
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, math.inf, 64 * GB),
        (
            "0::/team/job",
            {
                "team/cpu.max": "250000 100000",
                "team/job/cpu.max": "max 100000",
                "team/job/memory.max": 8 * GB,
                "team/job/memory.stat": f"anon {GB}\nfile {5 * GB}",
            },
            2.5,
            7 * GB,
        ),
        (
            "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc",
            {
                "cpu,cpuacct/cpu.cfs_quota_us": 50_000,
                "cpu,cpuacct/cpu.cfs_period_us": 100_000,
                "memory/memory.limit_in_bytes": 2 * GB,
                "memory/memory.stat": f"total_rss {GB}",
            },
            0.5,
            GB,
        ),
        (
            "1:cpu:/",
            {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100_000},
            math.inf,
            64 * GB,
        ),
    ],
    ids=["v2 unlimited", "v2 nested", "v1 in a container", "v1 unlimited"],
)
def test_control_groups_are_read(tmp_path, cgroup, files, cores, memory):
    root = machine(tmp_path, cgroup, files)
    assert (capacity.cpu_quota(root), capacity.spare_bytes(root)) == (cores, memory)


def test_a_cpu_quota_sizes_every_pool():
    script = """
from flyrank.core.runtime import capacity
capacity.cpu_quota = lambda: 0.5
capacity.keep_within(None, None)
import numba, numpy, threadpoolctl
pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
print({capacity.cores(), numba.get_num_threads(), *pools})
"""
    assert subprocess.check_output([sys.executable, "-c", script]) == b"{1}\n"


def test_a_process_whose_share_of_the_gpu_is_too_small_uses_the_cpu(monkeypatch):
    monkeypatch.setattr(device, "_count_gpus", lambda: 1)
    assert device.take_device(Settings(), "trainer") == "cuda:0"
    assert device.take_device(Settings(gpu_memory=3), "trainer") == "cpu"
    assert sum(device._GPU_SHARES.values()) == pytest.approx(1)


@pytest.mark.gpu
def test_gpu_memory_is_capped_and_hidden_devices_stay_unused(collection):
    script = """
import torch
from flyrank.core.runtime.device import take_device
from flyrank.core.runtime.settings import Settings
device = take_device(Settings(gpu_memory=8), "ranker")
torch.empty(900 * 10**6, dtype=torch.uint8, device=device)
print("fits", flush=True)
torch.empty(1100 * 10**6, dtype=torch.uint8, device=device)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=False)
    assert (done.stdout, b"OutOfMemoryError" in done.stderr) == (b"fits\n", True)
    with serve(collection, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}) as server:
        assert {each["device"] for each in server.status()["workers"].values()} == {"cpu"}


def test_the_token_survives_a_restart_and_status_prints_the_link(collection):
    with serve(collection) as first:
        pass
    assert first.token not in flyrank("status", collection).stdout
    with serve(collection) as second:
        printed = flyrank("status", collection).stdout.split()
    assert second.token == first.token
    assert {second.link, second.tcp} <= set(printed)


@pytest.mark.parametrize("way", ["a prefix", "another port"])
def test_the_app_and_the_client_work_through_a_proxy(server, page, photos, tmp_path, way):
    port, origin = free_port(), server.url.removeprefix("http://")
    if way == "a prefix":
        url = f"http://localhost:{port}/flyrank/"
        routes = code_in("docs/service.md", "nginx", "location").replace("127.0.0.1:8750", origin)
    else:  # as through a tunnel, the server sees a host and port that are not its own
        url = f"http://localhost:{port}/"
        routes = f"location / {{ proxy_pass http://{origin}; proxy_set_header Host $http_host; }}"
    folders = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    (configuration := tmp_path / "nginx.conf").write_text(
        f"""daemon off; master_process off; pid {tmp_path}/pid; error_log stderr; events {{}}
        http {{ access_log off; {" ".join(f"{each}_temp_path {tmp_path};" for each in folders)}
        server {{ listen 127.0.0.1:{port}; {routes} }} }}"""
    )
    with running(program("nginx"), "-e", "stderr", "-c", configuration) as proxy:
        wait_for(psutil.Process(proxy.pid).net_connections, "the proxy")
        asked, client = [], connect(link := f"{url}#token={server.token}")
        page.on("request", lambda request: asked.append(request.url))
        page.goto(link)
        page.get_by_role("searchbox").fill("blue")
        page.locator("#pictures").set_input_files(photo := photos / "blue-011.jpg")
        with client.open("blue", like=photo, keep=False) as live:
            best = live.settled().results[0]
        first = page.locator("#grid > li").first
        expect(first).to_have_attribute("title", best.path)
        expect(page.locator("#tally")).to_have_text("1 right, 0 wrong")
        for picture in (first.locator("img"), page.locator("#examples img")):
            wait_for(lambda each=picture: each.evaluate("i => i.naturalWidth"), "a picture")
        page.reload()
        expect(page.locator("#tally")).to_have_text("1 right, 0 wrong")
        assert all(each.startswith(url) for each in asked)
        page.close()
