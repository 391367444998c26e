"""Temporary folders that hold a board's content for long. A lock tells those in use from those left by a kill."""

import os
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

_PREFIX = "blackboard-copies-"
_OWNER = "owner"


class Scratch:
    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix=_PREFIX)
        self.path = Path(self._folder.name)
        # The lock file gets its name only once it is held, or `remove_abandoned` could take a new folder.
        self._owner = (self.path / f"{_OWNER}.new").open("wb")
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):  # with no locks, it is never taken for abandoned
                fcntl.flock(self._owner, fcntl.LOCK_EX)
                Path(self._owner.name).rename(self.path / _OWNER)

    def close(self) -> None:
        self._owner.close()
        self._folder.cleanup()


def remove_abandoned() -> None:
    if sys.platform == "win32":
        return
    import fcntl

    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if folder.lstat().st_uid == os.getuid():  # anyone can write there
                with (folder / _OWNER).open("rb") as owner:
                    fcntl.flock(owner, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(folder)
