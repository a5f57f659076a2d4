import json
import shutil

import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from support.pipeline import serve, upload

CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
    checks.negative_data_rejection,
]


@pytest.fixture(scope="module")
def own_server(indexed, tmp_path_factory, web_options):
    collection = shutil.copytree(indexed, tmp_path_factory.mktemp("fuzzed") / "collection")
    with serve(collection, *web_options) as server:
        yield server


def at_home(value, url):
    """Whatever address was made up becomes one of the test's own server."""
    if isinstance(value, list):
        return [at_home(each, url) for each in value]
    if isinstance(value, dict):
        has_address = isinstance(value.get("url"), str) and ":" in value["url"]
        return {name: at_home(each, url) for name, each in value.items()} | (
            {"url": url} if has_address else {}
        )
    return value


def takes_json(operation):
    return any(each.media_type == "application/json" for each in operation.body)


@pytest.mark.parametrize("mode", list(schemathesis.GenerationMode))
def test_schemathesis_finds_no_server_error_and_no_mismatch(own_server, commons, photos, mode):
    server, succeeded = own_server, set()
    commons.images = commons.images[:1]
    schema = schemathesis.openapi.from_url(f"{server.url}/openapi.json")
    schema.config.generation.update(with_security_parameters=False)  # tested on its own
    operations = [each.ok() for each in schema.get_all_operations()]
    base = {"text": "red", "positives": [{"item": 1}, upload(photos / "red-003.jpg")]}

    def existing():
        """Made-up ids would only ever get 404."""
        path = f"/v1/queries/{(opened := server.call('POST', '/v1/queries', base))['query']}"
        server.call("GET", f"{path}/matches")
        key = server.call("GET", path)["labels"][1]["key"]
        return {"query": opened["query"], "concept": opened["concept"], "key": key}

    operations = [each for each in operations if not each.path.endswith("/events")]  # endless
    if mode is schemathesis.GenerationMode.NEGATIVE:  # the others have nothing to get wrong
        operations = [e for e in operations if e.query or "{item}" in e.path or takes_json(e)]
    for operation in operations:

        @settings(max_examples=25, suppress_health_check=list(HealthCheck))
        @given(operation.as_strategy(generation_mode=mode), st.sampled_from([True, True, False]))
        def check(case, exists):
            if exists and (named := set(case.path_parameters or ()) - {"item"}):
                case.path_parameters = {n: v for n, v in existing().items() if n in named}
            elif exists and case.path_parameters and mode is schemathesis.GenerationMode.POSITIVE:
                case.path_parameters = {"item": 1}
            if isinstance(case.body, dict | list):
                case.body = at_home(case.body, commons.picture_url(0))
            headers = {"Authorization": f"Bearer {server.token}"}
            response = case.call_and_validate(base_url=server.url, headers=headers, checks=CHECKS)
            if response.status_code < 300:
                succeeded.add(case.operation.label)

        check()
    if mode is schemathesis.GenerationMode.POSITIVE:
        assert len(succeeded) >= len(operations) - 5, sorted(
            {e.label for e in operations} - succeeded
        )
    assert "Traceback" not in server.log()


def test_the_description_is_valid_and_has_no_dangling_reference(server):
    description = server.request("GET", "/openapi.json", headers={}).json()
    schemathesis.openapi.from_dict(description).validate()
    assert set(description["paths"]["/v1/queries/{query}"]) == {"get", "patch", "delete"}
    parts = json.dumps(description).split('"#/components/schemas/')[1:]
    assert {"Query", "Ranking"} <= {part.partition('"')[0] for part in parts}
    assert {part.partition('"')[0] for part in parts} <= set(description["components"]["schemas"])
