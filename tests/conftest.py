import pytest
from hypothesis import settings

from tests.support.postgresql import postgresql_running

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
