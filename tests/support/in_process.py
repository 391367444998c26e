"""The `blackboard` command in this process, which saves the start of an interpreter."""

import json
import logging
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from blackboard._cli.main import main


@contextmanager
def command_in(folder):
    """Gives a function that runs the command there, and holds it to an exit status (None for any)."""

    def run(*arguments, status=0):
        out, err = Path(scratch, "stdout"), Path(scratch, "stderr")
        with out.open("w") as stdout, err.open("w") as stderr, pytest.MonkeyPatch.context() as call:
            call.setattr(sys, "argv", ["blackboard", *map(str, arguments)])
            call.setattr(sys, "stdout", stdout)
            call.setattr(sys, "stderr", stderr)
            with pytest.raises(SystemExit) as ended:
                main()
        done = SimpleNamespace(stdout=out.read_text(), stderr=err.read_text())
        assert status in (None, ended.value.code), done
        return done

    run.json = lambda *arguments, status=0: json.loads(run(*arguments, "--json", status=status).stdout)
    logger = logging.getLogger("blackboard")
    level = logger.level
    with tempfile.TemporaryDirectory() as scratch, pytest.MonkeyPatch.context() as patch:
        for name in ("handlers", "propagate"):
            patch.setattr(logger, name, getattr(logger, name))
        patch.chdir(folder)
        yield run
    logger.setLevel(level)
