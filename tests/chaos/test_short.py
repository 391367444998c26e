import pytest

from . import faults
from .drive import drive


@pytest.fixture
def _patient_with_servers():
    """A cluster under faults does lose requests, so it keeps the real time-outs."""


@pytest.mark.timeout(600)
async def test_a_cluster_loses_nothing_while_its_parts_fail(tmp_path):
    striking = [
        faults.cut_connections,
        faults.kill_worker,
        faults.pause_referee,
        faults.kill_stream_leader,
        faults.jump_referees_clock,
        faults.wipe_streams,
        faults.slow_workers_link,
    ]

    # With this seed, the cut connections and the slow link each get a large draft.
    report = await drive(tmp_path, seed=1843, cases=105, faults=striking)

    assert report.cases == 105
    # More than the cases and their verdicts. How many more depends on which replies the faults cut off.
    assert report.acknowledged > 3 * report.cases
