import gc
import os
import signal
from contextlib import AsyncExitStack

import pytest

from blackboard import Policy
from tests.support.boards import board_on
from tests.support.docs import VENV_PATH
from tests.support.folder import Folder
from tests.support.forked import forked_program
from tests.support.nats_server import NatsServer
from tests.support.rig import Rig
from tests.support.waiting import SECONDS

# A shell's background job ignores SIGINT, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# The suite imports much, and looking through all of it for garbage took a twentieth of its time.
gc.set_threshold(100_000)
# As in an activated virtualenv. Another `python` may be a version manager's slow shim.
os.environ["PATH"] = VENV_PATH


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(autouse=True)
def _no_outside_board(monkeypatch):
    for name in [name for name in os.environ if name.startswith("BLACKBOARD_")]:
        monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture(autouse=True)
def _patient_with_servers(monkeypatch):
    """A single server on loopback loses nothing, so only a stall of this machine could trip these time-outs."""
    for name in (
        "_bus.nats.connection._CONNECT_SECONDS",
        "_bus.nats.jetstream._SECONDS",
        "_referee.referee._CONFIRM_SECONDS",
    ):
        monkeypatch.setattr(f"blackboard.{name}", SECONDS)


@pytest.fixture(autouse=True)
def _retries_follow_at_once(monkeypatch):
    monkeypatch.setattr("blackboard._config.config.RETRY_DELAY", "0s")


@pytest.fixture
def make_folder(tmp_path):
    folders = []

    def make(name="board", **env):
        folders.append(Folder(tmp_path / name, [forked_program()], **env))
        return folders[-1]

    yield make
    for folder in folders:
        folder.close()
    for process in (process for folder in folders for process in folder.processes):
        assert "Traceback" not in process.stderr, process.stderr


@pytest.fixture
def folder(make_folder):
    return make_folder()


@pytest.fixture
def make_nats(tmp_path):
    servers = []

    def make(**options):
        servers.append(NatsServer(tmp_path / f"nats-{len(servers)}", **options))
        return servers[-1].start()

    yield make
    for server in servers:
        server.stop()


@pytest.fixture
def nats(make_nats):
    return make_nats()


@pytest.fixture(params=["embedded", "nats"])
def url(request):
    """A test that takes this runs on both buses."""
    return request.getfixturevalue("nats").url if request.param == "nats" else None


@pytest.fixture
async def rig(tmp_path, url):
    async with Rig(tmp_path / "board", url) as running:
        yield running


@pytest.fixture
async def make_board(tmp_path, url):
    """`await make_board(agents, **policy)` gives an open Board on rules 2, on each bus in turn."""
    async with AsyncExitStack() as stack:

        def make(agents, rules=2, **policy):
            return stack.enter_async_context(
                board_on(url, tmp_path / "board", agents, Policy(**policy), rules)
            )

        yield make
