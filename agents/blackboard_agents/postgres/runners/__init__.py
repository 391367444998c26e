"""The migration runners that the gate stands in for. Each module restates one tool's rules, from its source."""

from typing import Literal

from .base import Runner
from .dbmate import Dbmate
from .flyway import Flyway
from .golang_migrate import GolangMigrate
from .goose import Goose
from .prisma import Prisma

RunnerName = Literal["flyway", "goose", "dbmate", "golang-migrate", "prisma"]

RUNNERS: dict[str, type[Runner]] = {
    runner.name: runner for runner in (Flyway, Goose, Dbmate, GolangMigrate, Prisma)
}


def check_placeholders(runner: RunnerName | None, placeholders: dict[str, str]) -> None:
    if placeholders and runner not in ("flyway", "goose"):
        raise ValueError('`placeholders` needs runner = "flyway" or "goose"')
