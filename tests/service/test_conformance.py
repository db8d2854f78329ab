import json
import subprocess
import sys
from pathlib import Path

from tests.support.serving import KEY, NO_TASKS, SMALL_MODEL, serving, shipped_config

TOOLS = Path(sys.executable).parent


def run(tool, *arguments, folder):
    done = subprocess.run([TOOLS / tool, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]


def jevcompat(launch, folder, *options):
    """The requirements that did not pass."""
    run("jevcompat", "test", launch.url, "--json", "report.json", *options, folder=folder)
    results = json.loads((folder / "report.json").read_text())["results"]
    assert len(results) > 40
    return {result["id"] for result in results if result["status"] != "pass"}


def test_jevcompat_without_a_key(tmp_path):
    with serving(shipped_config(**SMALL_MODEL, **NO_TASKS), tmp_path) as service:
        assert jevcompat(service, tmp_path) == {"auth.bearer", "auth.missing", "auth.invalid"}

    # This is also the one service that is stopped within a test.
    said = [line for line in service.output.splitlines() if line and '"route"' not in line]
    assert [line.split()[0] for line in said] == ["Starting", "jev-serve", "curl", "jev-serve"], (
        said
    )


def test_jevcompat_with_a_key(keyed_service, tmp_path):
    assert jevcompat(keyed_service, tmp_path, "--key", KEY) == {"auth.ignored-when-off"}


def test_schemathesis_finds_no_server_error(keyed_service, tmp_path):
    run(
        "schemathesis",
        *("run", f"{keyed_service.url}/openapi.json", "--header", f"Authorization: Bearer {KEY}"),
        *("--seed", "1", "--max-examples", "50", "--checks", "not_a_server_error"),
        *("--phases", "examples,fuzzing", "--request-timeout", "120"),
        *("--suppress-health-check", "all", "--generation-database", "none"),
        folder=tmp_path,
    )
