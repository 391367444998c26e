"""Everything that a user's program, script or config can depend on, a line each.

`python -m tests.release.surface` writes what is new since the last release to surface-unreleased.txt.
surface.txt is the first release's, and surface-2.txt is what the second added. Neither is ever changed.
"""

import ast
import dataclasses
import inspect
import pkgutil
import re
import tomllib
from pathlib import Path

import click
import msgspec

import blackboard
import blackboard.testing
from blackboard._cli.main import cli
from blackboard._cli.setup import TEMPLATES
from blackboard._config import config_file
from blackboard._config.config import EXTERNAL, Limits
from blackboard._config.config_file import NatsSettings
from blackboard._fleet import monitor as metrics
from blackboard._insight.rows import TABLES
from blackboard._mcp.tools import Reply
from blackboard._records.charter import When
from blackboard_agents.http import Answer
from tests.support.folder import ROOT

from .json_keys import json_keys

RELEASED = [Path(__file__).with_name(name) for name in ("surface.txt", "surface-2.txt")]
UNRELEASED = Path(__file__).with_name("surface-unreleased.txt")
# What no registry lists is found in the source.
IN_SOURCE = {
    "variable": ("**/*.py", r'"(BLACKBOARD_[A-Z]+(?:_[A-Z]+)*)"'),
    "console route": ("blackboard/_web/pages.py", r'(?:_page|Route)\("(/[^"]*)"'),
    "monitor route": ("blackboard/_fleet/monitor.py", r'b"(/[a-z]+)"'),
}


def surface():
    return sorted(
        {
            *_python(),
            *_command("blackboard", cli),
            *_config(),
            *_metrics(),
            *_mcp(),
            *_formats(),
            *json_keys(),
            *_in_source(),
        }
    )


def _python():
    modules = (blackboard, blackboard.testing)
    named = {
        f"{module.__name__}.{name}": getattr(module, name) for module in modules for name in module.__all__
    }
    for name, value in named.items():
        yield f"python {name}"
        if not inspect.isclass(value):
            yield from _arguments(name, value)
            continue
        if issubclass(value, Exception):
            yield from (f"python {name} is a {base.__name__}" for base in value.__mro__[1:-3])
        fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
        for member in {*vars(value), *(field.name for field in fields)}:
            if not member.startswith("_"):
                yield f"python {name}.{member}"
                if inspect.isroutine(method := getattr(value, member, None)):
                    yield from _arguments(f"{name}.{member}", method)
        made_by_users = value.__module__.endswith(("answers", "definitions", "board"))
        if (made_by_users and value is not blackboard.Labels) or value is blackboard.Witness:
            yield from _arguments(name, value)


def _arguments(name, function):
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for position, each in enumerate(parameters, 1):
        place = "by name" if each.kind is each.KEYWORD_ONLY else f"in place {position}"
        default = "required" if each.default is each.empty else f"default {each.default!r}"
        yield f"python {name}({each.name}) {place}, {default}"


def _command(name, command):
    yield f"cli {name}"
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    for position, each in enumerate(arguments, 1):
        yield f"cli {name} argument {position}{', required' if each.required else ''}"
        yield from (
            f"cli {name} argument {position} {choice}" for choice in getattr(each.type, "choices", ())
        )
    for each in command.params:
        for flag in () if each in arguments else each.opts + each.secondary_opts:
            yield f"cli {name} {flag}{'' if each.is_flag else ' VALUE'}{', required' if each.required else ''}"
            yield from (f"cli {name} {flag} {choice}" for choice in getattr(each.type, "choices", ()))
    for word, below in getattr(command, "commands", {}).items():
        yield from _command(f"{name} {word}", below)


def _config():
    tables = {
        "board": config_file._BOARD_KEYS,
        "agents.NAME": config_file._AGENT_KEYS,
        "policies.NAME": config_file._POLICY_KEYS,
    }
    yield from (f"config {table}.{key}" for table, keys in tables.items() for key in keys)
    yield from _keys("config nats", msgspec.inspect.type_info(NatsSettings))
    yield from _keys("config limits", msgspec.inspect.type_info(Limits))
    yield from _keys("config agents.NAME.when", msgspec.inspect.type_info(When))
    yield from _keys("config witnesses.NAME", msgspec.inspect.type_info(blackboard.Witness))
    yield f"config agents.NAME.uses {EXTERNAL}"
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    for name, target in project["entry-points"]["blackboard.agents"].items():
        settings = pkgutil.resolve_name(target)._blackboard.settings
        yield from _keys(f"agent {name}", msgspec.inspect.type_info(settings))
    yield from (f"template {path.name}" for path in TEMPLATES.iterdir())
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    yield from (f"extra {name}" for name in extras if name not in ("dev", "bench"))


def _keys(prefix, info):
    for inner in (*getattr(info, "types", ()), *filter(None, [getattr(info, "item_type", None)])):
        yield from _keys(prefix, inner)
    for field in getattr(info, "fields", ()):
        yield f"{prefix}.{field.encode_name}{', required' if field.required else ''}"
        yield from _keys(f"{prefix}.{field.encode_name}", field.type)


def _metrics():
    for name, metric in metrics.METRICS.items():
        yield f"metric {metrics.PREFIX}{name}"
        yield from (f"metric {metrics.PREFIX}{name} by {label}" for label in metric.labels)


def _mcp():
    yield from _keys("mcp reply", msgspec.inspect.type_info(Reply))
    for node in ast.walk(ast.parse((ROOT / "blackboard/_mcp/tools.py").read_text())):
        if any(ast.unparse(each).startswith("server.tool") for each in getattr(node, "decorator_list", ())):
            yield f"mcp tool {node.name}"
            yield from (f"mcp tool {node.name}({each.arg})" for each in node.args.args)


def _formats():
    for name, row in TABLES.items():
        yield from _keys(f"table {name}", msgspec.inspect.type_info(row))
    yield from _keys("http answer", msgspec.inspect.type_info(Answer))


def _in_source():
    for what, (files, pattern) in IN_SOURCE.items():
        tops = [ROOT / "blackboard", ROOT / "agents"] if files.startswith("**") else [ROOT]
        for path in (path for top in tops for path in top.glob(files)):
            yield from (f"{what} {name}" for name in re.findall(pattern, path.read_text()))


def recorded(*paths):
    return {line for path in paths for line in path.read_text().splitlines()}


if __name__ == "__main__":
    UNRELEASED.write_text("".join(f"{line}\n" for line in sorted(set(surface()) - recorded(*RELEASED))))
