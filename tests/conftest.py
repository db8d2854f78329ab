import pytest
from hypothesis import settings

from tests.support.postgresql import postgresql_running

SYSTEM_FIXTURES = {"keyed_service", "launch", "released"}

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def postgresql():
    with postgresql_running() as server:
        yield server


@pytest.fixture(scope="module")
def chromium():
    """For a module, since Playwright keeps an event loop running, which `asyncio.run` refuses."""
    from tests.support.browser import chromium_running

    with chromium_running() as browser:
        yield browser


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks the tests that need a second Ray service, and keeps a service's tests together."""
    for item in items:
        if SYSTEM_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.system)
        shares = item.path.parent.name in ("service", "cluster")
        item.add_marker(pytest.mark.xdist_group((item.path.parent if shares else item.path).name))
