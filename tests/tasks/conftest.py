import pytest
from click.testing import CliRunner

from jev_runtime.cli.main import main
from tests.support import topics
from tests.support.in_process import serving_in_process


@pytest.fixture
def service(tmp_path, monkeypatch):
    with serving_in_process(tmp_path, monkeypatch) as service:
        yield service


@pytest.fixture
def taught(service):
    service.define()
    assert service.learn(topics.labelled(80))["version"] == 1
    return service


@pytest.fixture
def command(service):
    def run(line, fails=False):
        result = CliRunner(env={"JEV_URL": service.url}).invoke(main, line, catch_exceptions=False)
        assert (result.exit_code != 0) == fails, result.output
        return result

    return run
