import json
import math
import re
import subprocess
import sys
from contextlib import suppress
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest
import yaml

from flyrank_protocol.client import connect
from support.pipeline import (
    PROJECT,
    command,
    flyrank,
    free_port,
    program,
    running,
    serve,
    upload,
    wait_for,
)

DASHBOARDS = PROJECT / "dashboards"


def panels():
    boards = [json.loads(path.read_text()) for path in DASHBOARDS.glob("grafana/dashboards/*.json")]
    return [panel for board in boards for panel in board["panels"] if panel["type"] != "row"]


def test_every_panel_and_every_alert_gets_data_from_a_real_prometheus(
    collection, commons, tmp_path
):
    commons.images = [commons.images[0], b"no picture"]
    port, options = free_port(), ["--provider-url", commons.api, "--allow-host", "127.0.0.1"]

    def prometheus(path, **parameters):
        with (
            suppress(OSError),
            build_opener(ProxyHandler({})).open(
                f"http://127.0.0.1:{port}/api/v1/{path}?{urlencode(parameters)}"
            ) as reply,
        ):
            return json.load(reply)["data"]

    def values(query):
        query = query.replace("$instance", ".*").replace("$__rate_interval", "1m")
        found = [float(each["value"][1]) for each in prometheus("query", query=query)["result"]]
        return [each for each in found if not math.isnan(each)]

    with serve(collection, *options) as server:
        configuration = yaml.safe_load((DASHBOARDS / "prometheus.yaml").read_text())
        configuration["global"] = {"scrape_interval": "200ms", "evaluation_interval": "1s"}
        configuration["rule_files"] = [
            str(DASHBOARDS / name) for name in configuration["rule_files"]
        ]
        configuration["scrape_configs"][0]["static_configs"][0]["targets"] = [server.url[7:]]
        (tmp_path / "prometheus.yaml").write_text(yaml.dump(configuration))
        flags = "--config.file=prometheus.yaml", f"--web.listen-address=127.0.0.1:{port}"
        with running(program("prometheus"), *flags, "--storage.tsdb.path=data", cwd=tmp_path):
            wait_for(
                lambda: (prometheus("query", query="flyrank_items") or {}).get("result"), "a scrape"
            )
            server.worker("fetcher-1").kill()
            server.search(text="tram", web=True)
            server.request("POST", "/v1/search", {"positives": [upload(b"no picture")]})
            pace = "--rate", 30, "--steps", 1, "--seconds", 2
            flyrank("load gateway", collection, "--address", server.link, "--work", "image", *pace)
            wait_for(lambda: values("flyrank_worker_restarts_total > 0"), "the restart")
            found = {
                (panel["title"], target["refId"]): values(target["expr"])
                for panel in panels()
                for target in panel["targets"]
            }
            assert [name for name, data in found.items() if not data] == []
            rising = {
                "Settled",
                "Each stage, p99",
                "Failed examples",
                "Failed queries",
                "Restarts",
                "Memory",
            }
            assert all(max(found[title, "A"]) > 0 for title in rising)
            assert len(found["Memory", "A"]) == 7
            assert len(found["Each stage, p50", "A"]) == 11

            rules = prometheus("rules")["groups"][0]["rules"]
            assert {rule["health"] for rule in rules} == {"ok"}
            named = set(re.findall(r"flyrank_\w+", " ".join(rule["query"] for rule in rules)))
            assert named <= set(prometheus("label/__name__/values"))


def test_the_alerts_fire_when_they_should(tmp_path):
    def promtool(*arguments):
        subprocess.run([program("promtool"), *arguments], check=True)

    promtool("check", "config", DASHBOARDS / "prometheus.yaml")
    search = 'flyrank_requests_total{route="search", status="%d"}'
    first = 'flyrank_stage_seconds_bucket{stage="first_result", le="%s"}'
    calm = {
        'up{job="flyrank"}': "1x40",
        "flyrank_worker_silence_seconds": "1x40",
        "flyrank_worker_restarts_total": "2x40",
        "flyrank_gateway_start_seconds": "5x40",
        search % 200: "0+1000x40",
        search % 429: "0+5x40",
        search % 503: "0+1x40",
        first % "1.0": "0+99x40",
        first % "5.0": "0+100x40",
        first % "+Inf": "0+100x40",
        'flyrank_provider_failures_total{reason="empty"}': "0+9x40",
        "flyrank_open_queries": "200x40",
        "flyrank_indexing_problem": "0x40",
    }
    troubles = {
        "FlyrankDown": {'up{job="flyrank"}': "0x40"},
        "FlyrankWorkerSilent": {"flyrank_worker_silence_seconds": "0+60x40"},
        "FlyrankWorkerRestarting": {"flyrank_worker_restarts_total": "0+1x40"},
        "FlyrankGatewayRestarting": {"flyrank_gateway_start_seconds": "0+60x40"},
        "FlyrankErrors": {search % 503: "0+20x40"},
        "FlyrankOverloaded": {search % 429: "0+100x40"},
        "FlyrankSlow": {first % "1.0": "0+50x40"},
        "FlyrankProviderFailing": {'flyrank_provider_failures_total{reason="refused"}': "0+1x40"},
        "FlyrankNearLimit": {"flyrank_open_queries": "1900x40"},
        "FlyrankIndexingStopped": {"flyrank_indexing_problem": "1x40"},
    }
    rules = yaml.safe_load((DASHBOARDS / "alerts.yaml").read_text())["groups"][0]["rules"]
    assert {rule["alert"] for rule in rules} == troubles.keys()

    def case(series, *firing):
        samples = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in firing]
        query = 'count by (alertname) (ALERTS{alertstate="firing"})'
        return {
            "interval": "1m",
            "input_series": [{"series": name, "values": v} for name, v in series.items()],
            "promql_expr_test": [{"expr": query, "eval_time": "35m", "exp_samples": samples}],
        }

    cases = [case(calm), *(case(calm | series, name) for name, series in troubles.items())]
    suite = {"rule_files": [str(DASHBOARDS / "alerts.yaml")], "tests": cases}
    (tmp_path / "alerts.yaml").write_text(yaml.dump(suite))
    promtool("test", "rules", tmp_path / "alerts.yaml")


def test_logs_are_a_line_an_event_with_the_query_and_nothing_private(collection, server):
    query = {"text": "confidential", "positives": [upload(b"no\npicture")]}
    with serve(collection, "--log-format", "json") as own:
        ranking = own.search(**query)
        own.worker("ranker").kill()
        own.search(text="red")
        events = [json.loads(line) for line in own.log().splitlines()]
    about = [each for each in events if each.get("query") == ranking["query"]]
    assert [(each["message"], each["process"]) for each in about] == [
        ("an example failed", "gateway"),
        ("settled", "gateway"),
    ]
    assert about[1].items() >= {"level": "info", "revision": 1, "used": 0, "failed": 1}.items()
    assert any(
        each["process"] == "supervisor" and "ranker died" in each["message"] for each in events
    )
    assert own.token not in json.dumps(events)

    assert (
        f"info gateway settled query={server.search(**query)['query']} revision=1" in server.log()
    )
    assert "confidential" not in json.dumps(events) + server.log()


@pytest.mark.parametrize("style", ["text", "json"])
def test_even_a_bug_that_quotes_the_token_is_one_line_without_it(style):
    script = f"""
import logging
from flyrank.core.runtime import logs
logs.start("gateway", {style!r}, "info")
logs.conceal(token := "s3" + "cret")
try:
    raise ValueError("Bearer " + token)
except ValueError:
    logging.getLogger("library").exception("two\\nlines")
"""
    (line,) = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, check=True
    ).stderr.splitlines()
    assert b"Bearer [token]" in line
    assert b"s3cret" not in line


def test_a_log_that_nobody_reads_stops_nothing(collection):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "pipesize": 4096}
    with running(*command("serve", collection, "--port", 0), **pipes) as process:
        client = connect(process.stdout.readline().split()[-1].decode())
        assert all(client.search(like=1, k=1).settled for _ in range(200))
