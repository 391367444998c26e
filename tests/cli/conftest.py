import pytest

from tests.support.in_process import command_in


@pytest.fixture
def cli(folder):
    with command_in(folder.path) as run:
        yield run
