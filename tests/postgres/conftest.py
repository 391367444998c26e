import hashlib
import hmac
import os
import shutil
from base64 import b64encode

import psycopg
import pytest

from blackboard_agents.postgres.server import private_server_url
from tests.cli.conftest import cli  # noqa: F401
from tests.postgres.gate import SHOP
from tests.support.folder import ROOT

os.environ["PATH"] += f"{os.pathsep}{ROOT / '.tools' / 'bin'}"

MEMORY = "/dev/shm"
MEMORY_FREE_BYTES_MIN = 8 * 2**30  # the snapshots that tests load take over 1 GiB


@pytest.fixture(scope="session", autouse=True)
def server_url():
    """A superuser's URL for a real PostgreSQL, which all the tests of this process share."""
    with pytest.MonkeyPatch.context() as patch:
        # Each dry run copies a database and drops it, which takes half the time in memory.
        if os.path.ismount(MEMORY) and shutil.disk_usage(MEMORY).free >= MEMORY_FREE_BYTES_MIN:
            patch.setenv("TMPDIR", MEMORY)
        url = private_server_url()
    with psycopg.connect(url) as admin:
        admin.execute(f"ALTER ROLE CURRENT_USER PASSWORD '{quick_secret(admin.info.password)}'")
    return url


def quick_secret(password):
    """Its SCRAM secret (RFC 5803) with one round of hashing, not 4,096. Each dry run signs in many times."""
    salt = os.urandom(16)
    salted = hashlib.pbkdf2_hmac("sha256", password.encode(), salt, 1)
    stored = hashlib.sha256(hmac.digest(salted, b"Client Key", "sha256")).digest()
    server = hmac.digest(salted, b"Server Key", "sha256")
    return "SCRAM-SHA-256$1:{}${}:{}".format(*(b64encode(each).decode() for each in (salt, stored, server)))


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """A small snapshot, which is loaded once."""
    path = tmp_path_factory.mktemp("shop") / "shop.sql"
    path.write_text(SHOP)
    return path
