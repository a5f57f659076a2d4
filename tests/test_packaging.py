import os
import subprocess
import sys

from support.pipeline import PROJECT, serve


def test_the_wheel_serves_from_another_folder(collection, tmp_path):
    def pip(*arguments):
        subprocess.run([sys.executable, "-m", "pip", "-q", *arguments, "--no-deps"], check=True)

    pip("wheel", PROJECT, "--no-build-isolation", "--wheel-dir", tmp_path)
    pip("install", next(tmp_path.glob("*.whl")), "--target", tmp_path / "installed")
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "installed")}}
    script = "import flyrank, flyrank_protocol; print(flyrank.__file__, flyrank_protocol.__file__)"
    places = subprocess.check_output([sys.executable, "-c", script], text=True, **options)
    assert places.count(str(tmp_path / "installed")) == 2
    with serve(collection, **options) as client:
        assert len(client.search(text="red")["results"]) == 90
        assert {client.request("GET", path).status for path in ("/", "/app.js", "/base.css")} == {
            200
        }
