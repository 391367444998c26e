import re
import tomllib

import pytest
from packaging.requirements import Requirement

from scripts.lowest_pins import lowest_pins
from tests.support.folder import ROOT

PYPROJECT = (ROOT / "pyproject.toml").read_text()
PINS = [line for line in (ROOT / "constraints.txt").read_text().splitlines() if not line.startswith("#")]


def test_the_lowest_pins_are_the_floors_and_else_the_usual_pins():
    pyproject = """
        [project]
        dependencies = ["PyNaCl>=1.5", "old>=1; python_version < '3'"]
        optional-dependencies = { postgres = ["psycopg[binary]>=3.2,<4"], dev = ["pytest"] }
    """
    constraints = "# Pins\npsycopg==3.3\npsycopg-binary==3.3\nPyNaCl==1.6\npytest==9\n"

    assert lowest_pins(pyproject, constraints) == ["pynacl==1.5", "psycopg==3.2", "pytest==9"]


def test_a_dependency_needs_a_floor():
    with pytest.raises(SystemExit, match="rich<16 has no floor"):
        lowest_pins('[project]\ndependencies = ["rich<16"]\noptional-dependencies = {}', "")


@pytest.mark.parametrize(
    ("system", "machine", "pinned", "takes_49"),
    [("darwin", "x86_64", "==48", False), ("darwin", "arm64", "==5", True), ("linux", "x86_64", "==5", True)],
)
def test_only_intel_macs_are_held_to_the_last_cryptography_with_their_wheel(
    system, machine, pinned, takes_49
):
    def specifiers(lines):
        return [
            each.specifier
            for each in map(Requirement, lines)
            if each.name == "cryptography"
            and (
                not each.marker or each.marker.evaluate({"sys_platform": system, "platform_machine": machine})
            )
        ]

    [pin] = specifiers(PINS)

    assert str(pin).startswith(pinned)
    assert (
        all("49" in each for each in specifiers(tomllib.loads(PYPROJECT)["project"]["dependencies"]))
        is takes_49
    )


def test_no_pattern_repeats_a_group_possessively():
    """Before 3.11.5, as in Debian 12, Python lets `(?:ab?c)*+` match "a". Write `(?>(?:ab?c)*)`."""
    found = [
        f"{path.relative_to(ROOT)}: {line.strip()}"
        for package in ("blackboard", "agents")
        for path in (ROOT / package).rglob("*.py")
        for line in path.read_text().splitlines()
        if re.search(r"\)[*+?]\+|\)\{+[\d,]+\}+\+", line)
    ]

    assert found == []
