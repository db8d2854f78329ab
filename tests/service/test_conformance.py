from tests.support.conformance import jevcompat, run
from tests.support.serving import KEY


def test_jevcompat_with_a_key(keyed_service, tmp_path):
    assert jevcompat(keyed_service, tmp_path, "--key", KEY) == {"auth.ignored-when-off"}


def test_schemathesis_finds_no_server_error(keyed_service, tmp_path):
    run(
        "schemathesis",
        *("run", f"{keyed_service.url}/openapi.json", "--header", f"Authorization: Bearer {KEY}"),
        *("--seed", "1", "--max-examples", "25", "--checks", "not_a_server_error"),
        *("--phases", "examples,fuzzing", "--request-timeout", "120"),
        *("--suppress-health-check", "all", "--generation-database", "none"),
        folder=tmp_path,
    )
