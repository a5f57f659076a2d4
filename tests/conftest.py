import os
import shutil
import subprocess

import pillow_heif
import pytest
from hypothesis import settings
from playwright.sync_api import expect, sync_playwright

from flyrank.core.runtime.device import choose_device
from support import made
from support.pipeline import flyrank, serve
from support.web import FakeWeb

HAS_GPU = choose_device("auto").startswith("cuda")
if not HAS_GPU:
    os.environ["TRITON_INTERPRET"] = "1"
for name in [name for name in os.environ if name.startswith("FLYRANK_")]:
    del os.environ[name]

pillow_heif.register_heif_opener()
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
expect.set_options(timeout=30_000)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not HAS_GPU:
        pytest.skip("no CUDA GPU")


@pytest.fixture(scope="session")
def triton_device():
    """The GPU if there is one. Otherwise the same kernels run in Triton's interpreter."""
    pytest.importorskip("triton")
    return "cuda:0" if HAS_GPU else "cpu"


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return made.write_tiny_model(tmp_path_factory.mktemp("tiny-model"))


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return made.write_photos(tmp_path_factory.mktemp("photos"), 90)


@pytest.fixture(scope="session")
def indexed(tmp_path_factory, tiny_model, photos):
    """A collection of the photos, only ever copied."""
    collection = tmp_path_factory.mktemp("indexed") / "collection"
    flyrank("index", collection, photos, "--model", tiny_model)
    return collection


@pytest.fixture
def collection(indexed, tmp_path):
    return shutil.copytree(indexed, tmp_path / "collection")


@pytest.fixture
def index(tmp_path, tiny_model):
    def run(*arguments, into="collection", **options):
        return flyrank("index", tmp_path / into, *arguments, "--model", tiny_model, **options)

    return run


@pytest.fixture
def mount():
    """Mounts a small disk in memory, where the tests have the right to."""
    mounted = []

    def run(folder, size="4m"):
        folder.mkdir(exist_ok=True)
        command = ["mount", "-t", "tmpfs", "-o", f"size={size}", "none", folder]
        if subprocess.run(command, capture_output=True, check=False).returncode:
            pytest.skip("mounting needs root")
        mounted.append(folder)
        return folder

    yield run
    for folder in mounted:
        subprocess.run(["umount", "--lazy", folder], capture_output=True, check=False)


@pytest.fixture(scope="session")
def commons_server():
    server = FakeWeb()
    yield server
    server.close()


@pytest.fixture
def commons(commons_server):
    commons_server.reset(made.encoded(made.picture("green", 1000 + n)) for n in range(120))
    yield commons_server
    commons_server.gate.set()


@pytest.fixture(scope="session")
def web_options(commons_server):
    """With no cache, since each test gives the same addresses other pictures."""
    uncached = "--web-cache-megabytes", "0"
    return ["--provider-url", commons_server.api, "--allow-host", "127.0.0.1", *uncached]


@pytest.fixture(scope="session")
def server(indexed, tmp_path_factory, web_options):
    """One server for all the tests that leave it as they found it."""
    collection = shutil.copytree(indexed, tmp_path_factory.mktemp("served") / "collection")
    with serve(collection, *web_options, "--contact", "ops@example.org") as client:
        client.wait_until_indexed()
        yield client


@pytest.fixture(scope="module")
def browser():
    installed = filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"]))
    with sync_playwright() as playwright:
        path = next(installed, playwright.chromium.executable_path)
        if not os.path.exists(path) and not os.environ.get("CI"):
            pytest.skip("no Chromium is installed")
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 1280, "height": 720}) as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error.message))
        yield page
        assert errors == []
