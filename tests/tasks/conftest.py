import pytest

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
