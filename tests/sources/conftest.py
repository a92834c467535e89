import pytest
from support.postgres import run_postgres


@pytest.fixture(scope="session")
def postgres_url():
    with run_postgres() as url:
        yield url
