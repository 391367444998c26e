"""The tutorial, followed from top to bottom as a reader would."""

import os
import re
import signal
from pathlib import Path

from tests.support.docs import SHELL, blocks, not_printed
from tests.support.folder import ROOT
from tests.support.forked import forked_path
from tests.support.nats_server import program

# Where the reader finds what to put in place of each placeholder.
PLACEHOLDERS = {"CASE": r"(?m)^case (\w+)", "BOARD_ID": r"--trust (\w+)"}


def test_each_step_prints_what_the_tutorial_shows(folder):
    path = f"{forked_path()}{os.pathsep}{Path(program()).parent}"
    printed, known = "", {}

    for language, text in blocks(ROOT / "docs/tutorial.md", "tutorial"):
        if language == "text":
            assert not_printed(text, printed) == [], printed
        elif text == "blackboard up\n":
            fleet = folder.start("up", PATH=path).says("The agent is ready", times=5)
        else:
            if text.startswith("blackboard export"):
                assert fleet.stop(signal.SIGINT) == 0
            script = "".join(known.get(word, word) for word in re.split(r"(\w+)", text))
            step = folder.start(script, program=SHELL, PATH=path)
            assert step.wait() == 0, step.stderr
            printed = step.stdout + step.stderr
            known |= {
                name: found[1] for name, at in PLACEHOLDERS.items() if (found := re.search(at, printed))
            }

    assert "(out-of-order)" in printed
