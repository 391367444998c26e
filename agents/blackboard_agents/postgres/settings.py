"""The `with` table of the `postgres` verifier."""

import sys
from typing import Annotated, Literal

import msgspec

from .._durations import seconds
from .._launch_settings import check_launch
from .._patterns import Patterns
from .runners import RunnerName, check_placeholders

Text = Annotated[str, msgspec.Meta(min_length=1)]
Extension = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9_-]+\Z")]


class Settings(msgspec.Struct):
    snapshot: Text
    url: Text | None = None
    files: Patterns = "*"
    transaction: bool = False
    statement_timeout: str = "30s"
    asserts: Text | list[Text] = msgspec.field(default_factory=list, name="assert")
    roles: list[Text] = msgspec.field(default_factory=list)
    extensions: list[Extension] = msgspec.field(default_factory=list)
    on_data_loss: Literal["allow", "review", "fail"] = "allow"
    way_back: bool = True
    runner: RunnerName | None = None
    placeholders: dict[str, str] = msgspec.field(default_factory=dict)
    run: Annotated[list[str], msgspec.Meta(min_length=1, max_length=1024)] | None = None
    cwd: Text = "."
    venv: Text | None = None
    env: dict[str, str] = msgspec.field(default_factory=dict)
    pass_env: list[str] = msgspec.field(default_factory=list)
    mounts: list[Text] = msgspec.field(default_factory=list)

    def __post_init__(self) -> None:
        seconds("statement_timeout", self.statement_timeout)
        if self.run and self.runner:
            raise ValueError("`run` and `runner` are two ways to apply migrations. Keep one")
        if self.run:
            check_launch(self.run, self.env, self.pass_env)
        elif self.venv or self.env or self.pass_env or self.mounts or self.cwd != ".":
            raise ValueError(
                "`cwd`, `venv`, `env`, `pass_env` and `mounts` are for the command in `run`. Set that"
            )
        if self.cwd.startswith("/") or ".." in self.cwd.split("/"):
            raise ValueError('`cwd` is a folder inside the checkout, such as "backend"')
        if self.run and sys.platform != "linux":
            raise ValueError("`run` needs the sandbox, which needs Linux")
        check_placeholders(self.runner, self.placeholders)
        if self.url is None and sys.platform == "win32":
            raise ValueError("a private PostgreSQL is not supported on Windows. Set url to a scratch server")

    @property
    def statement_seconds(self) -> float:
        return seconds("statement_timeout", self.statement_timeout)
