"""A program that was written against a release keeps working."""

import re
import zipfile

from hatchling.builders.wheel import WheelBuilder

from blackboard._fleet.monitor import METRICS, PREFIX
from tests.support.folder import ROOT

from .surface import RELEASED, UNRELEASED, recorded, surface


def test_the_public_surface_is_the_recorded_one():
    now, promised = set(surface()), recorded(*RELEASED)

    assert sorted(promised - now) == [], "these were promised, and must stay"
    assert now - promised == recorded(UNRELEASED), "keep it private, or run: python -m tests.release.surface"


def test_the_manual_lists_every_metric_with_its_labels():
    rows = re.findall(
        r"(?m)^\| `(blackboard_\w+)` \|([^|]*)\|[^|]+\|$", (ROOT / "docs/guides/monitoring.md").read_text()
    )

    assert {name: tuple(re.findall(r"\w+", labels)) for name, labels in rows} == {
        PREFIX + name: metric.labels for name, metric in METRICS.items()
    }


def test_the_wheel_holds_every_template_schema_and_page(tmp_path):
    [wheel] = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info" not in name}
    homes = {
        "blackboard": "blackboard",
        "agents/blackboard_agents": "blackboard_agents",
        "schemas": "blackboard/schemas",
    }

    assert shipped == {
        f"{home}/{path.relative_to(ROOT / source).as_posix()}"
        for source, home in homes.items()
        for path in (ROOT / source).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
