import pytest

from tests.support.serving import serving, shipped_config


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """Real Ray Serve in the mode that ships, with the real CPU model."""
    with serving(shipped_config(), tmp_path_factory.mktemp("service")) as launch:
        yield launch
