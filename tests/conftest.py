import pytest
from hypothesis import settings

from tests.support.postgresql import postgresql_running

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def postgresql():
    with postgresql_running() as server:
        yield server
