"""Tries each limit of the table under a cap on memory and CPU time, and prints what happened as JSON lines.

python -m tests.limits.capped EMPTY_FOLDER [--all] [PART_OF_A_NAME...]
"""

import faulthandler
import json
import logging
import os
import resource
import signal
import sys
import time
import traceback
from pathlib import Path

from blackboard import BlackboardError
from blackboard._log import is_failed_attempt

from .table import LIMITS

MEMORY_BYTES = 768 * 2**20
SECONDS_PER_TRY = 20  # of CPU, so that a busy machine changes nothing


def attempt(limit, size):
    """None if it worked, or else the refusal."""
    # The signal ends the process, wherever it is stuck.
    signal.setitimer(signal.ITIMER_PROF, SECONDS_PER_TRY)
    faulthandler.dump_traceback_later(8 * SECONDS_PER_TRY, exit=True)  # for a wait that never ends
    try:
        limit.use(size)
    except BlackboardError as error:
        return str(error)
    except Exception:
        return traceback.format_exc(limit=-3)
    return None


def main(folder, *words):
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    parts = [word for word in words if word != "--all"] or [""]
    for number, limit in enumerate(LIMITS):
        if not any(part in limit.name for part in parts):
            continue
        began, seen = time.process_time(), {}
        sizes = {"past": limit.most + 1, "far": limit.far or limit.most * 100}
        if "--all" in words or not limit.costly:
            sizes["at"] = limit.most
        for step, size in sizes.items():
            (here := Path(folder, f"{number}-{step}")).mkdir()
            os.chdir(here)
            seen[step] = attempt(limit, size)
        print(
            json.dumps({"name": limit.name, "cpu": round(time.process_time() - began, 2), **seen}), flush=True
        )


if __name__ == "__main__":
    # An answer past a limit is a failed attempt. Any other warning is a surprise.
    logging.getLogger("blackboard").addFilter(lambda record: not is_failed_attempt(record))
    main(str(Path(sys.argv[1]).resolve()), *sys.argv[2:])
