import pytest

from tests.support.serving import KEY, LONG_DEADLINE, SMALL_MODEL, serving, shipped_config


@pytest.fixture(scope="package")
def service(tmp_path_factory):
    """Real Ray Serve in the mode that ships, with the real CPU model."""
    with serving(shipped_config(**LONG_DEADLINE), tmp_path_factory.mktemp("service")) as launch:
        yield launch


@pytest.fixture(scope="package")
def keyed_service(tmp_path_factory):
    """The same behind a key, with a smaller model, for tests that do not judge the answers."""
    config = shipped_config(**SMALL_MODEL, limits={"body_seconds": 2})
    keys = f"{KEY}, boss team=web, eyes team=web role=review, app team=web role=decide"
    with serving(config, tmp_path_factory.mktemp("keyed"), {"JEV_API_KEYS": keys}) as launch:
        launch.http.headers["Authorization"] = f"Bearer {KEY}"
        yield launch
