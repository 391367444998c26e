"""The template `code`, filled in for one repository."""

import re
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import Template

from .detect import Check, Repository, find_checks
from .toml_text import toml_pairs, toml_value

_CHECKS_MAX = 31  # with `diff`, as many as a policy can require
_EXAMPLE = """\
# Fill this in, and add "tests" to require. `junit` names the report that the command writes.
# [agents.tests]
# role = "verifier"
# tier = "test"
# uses = "command"
# with = { run = ["make", "test"], junit = "junit.xml", compare = true }"""


class CodeTemplate:
    def __init__(self, folder: Path) -> None:
        self.repository = Repository.around(folder)
        found = sorted(find_checks(self.repository), key=lambda check: check.job != "tests")
        self.checks = _named(found[:_CHECKS_MAX])
        self._left_out = found[_CHECKS_MAX:]
        self._has_tests = any(check.job == "tests" for check in found)

    @property
    def found(self) -> dict[str, object]:
        checks = self.checks.values()
        return {
            "tools": list(dict.fromkeys(check.tool for check in checks)),
            "venv": next((check.settings["venv"] for check in checks if "venv" in check.settings), None),
            "base": self.repository.base_branch,
        }

    def fill(self, text: str, failing: Mapping[str, Sequence[str]]) -> str:
        """`failing` has the tests of each check that fail on the base. They are offered, and never excused."""
        agents = [_stanza(name, check, failing.get(name, ())) for name, check in self.checks.items()]
        # `diff` runs nothing, so alone it must not verify a change.
        policy = (
            f"require = {toml_value([*self.checks, 'diff'])}"
            if agents
            else 'require = []\nconsult = ["diff"]'
        )
        return Template(text).substitute(
            base=self.repository.base_branch,
            agents="\n\n".join(agents if self._has_tests else [_EXAMPLE, *agents]),
            require=policy,
        )

    def findings(self) -> list[str]:
        lines = []
        for name, check in self.checks.items():
            where = f", in {check.folder}" if check.folder.parts else ""
            where += f", from {check.settings['venv']}" if "venv" in check.settings else ""
            lines.append(f"{name}: {shlex.join(check.settings['run'])}{where}")
            if not check.installed:
                needed = check.settings.get("setup", [check.tool])[0]
                lines.append(f"  {needed}: the project needs it, and it is not installed. Install it.")
            elif check.job == "tests" and "runner" not in check.settings:
                lines.append(
                    "  Its runner is unknown, so only the exit status counts. Set `runner` or `junit`."
                )
        if self._left_out:
            folders = ", ".join(dict.fromkeys(str(check.folder) for check in self._left_out))
            lines.append(f"A policy takes {_CHECKS_MAX + 1} checks, so some are left out for: {folders}")
        if not self.checks:
            lines.append("Found no tests and no linter, so every change would end `unchecked`.")
        if not self._has_tests:
            lines.append("No test will run until you put your test command in [agents.tests].")
        return lines

    def next_steps(self, program: str) -> list[str]:
        base = self.repository.base_branch
        return [
            f"Commit blackboard.toml to {base}. Then, on a branch:",
            f'  {program} run "What the change is for" --git {shlex.quote(f"{base}..HEAD")}',
        ]


def _named(checks: Sequence[Check]) -> dict[str, Check]:
    """`tests`, where there is one such check. Of several, each is named for its folder or its language too."""
    jobs, named = Counter(check.job for check in checks), {}
    for check in checks:
        part = re.sub(r"[^A-Za-z0-9]+", "-", str(check.folder))[-40:].strip("-").lower() or check.language
        name = stem = check.job if jobs[check.job] == 1 else f"{part}-{check.job}"
        number = 1
        while name in named:
            name = f"{stem}-{(number := number + 1)}"
        named[name] = check
    return named


def _stanza(name: str, check: Check, failing: Sequence[str]) -> str:
    tier = "test" if check.job == "tests" else "static"
    terms = {"role": "verifier", "tier": tier, "uses": "command", "timeout": "30m", "citable": ["fail"]}
    settings = {
        **check.settings,
        **({"cwd": str(check.folder)} if check.folder.parts else {}),
        "compare": True,
    }
    lines = [f"[agents.{name}]", *toml_pairs(terms), "", f"[agents.{name}.with]", *toml_pairs(settings)]
    if failing:
        lines += [
            "# These fail on the base, so every change fails until it mends them. To excuse them, uncomment:"
        ]
        lines += ["# known_failures = [", *(f"#     {toml_value(test)}," for test in failing), "# ]"]
    return "\n".join(lines)
