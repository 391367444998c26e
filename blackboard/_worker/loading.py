"""Finds the code that an agent `uses`."""

import asyncio
import dataclasses
import functools
import hashlib
import importlib
import inspect
import pickle
import re
import sys
import types
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import Context
from pathlib import Path
from typing import Any

import msgspec

from blackboard import _log as log
from blackboard._api.definitions import Agent, Declaration
from blackboard._config import values
from blackboard._config.config import EXTERNAL, Config, ConfiguredAgent
from blackboard._config.values import Where
from blackboard._imports import folder_at
from blackboard._records.errors import ConfigError, suggest

from .calling import AgentFunction, Call, Runnable, describe, may_be_ctrl_c
from .lifespan import call_entered, is_called_itself, is_managed

ENTRY_POINT_GROUP = "blackboard.agents"
_LOOP_IS_RUNNING = re.compile(
    r"from a running event loop|already running|another loop is running", re.IGNORECASE
)


def load_agent(config: Config, configured: ConfiguredAgent) -> Runnable:
    """Raises ConfigError."""
    agent, folder = configured.agent, config.folder or config.made_in.absolute()
    where = config.where / "agents" / agent.name
    function, name, imported = _resolve(agent.uses, folder, where / "uses")
    if not (callable(function) or is_managed(function)):
        raise (where / "uses").error(f"{agent.uses!r} is not a function.")
    if is_called_itself(function) or not is_managed(function):
        _check_signature(function, where / "uses")
    if isinstance(declared := getattr(function, "_blackboard", None), Declaration):
        if agent.role not in declared.roles:
            raise (where / "role").error(
                f"what it uses is a {' or '.join(declared.roles)}, not a {agent.role}."
            )
        if agent.role == "verifier" and declared.tier not in (None, agent.tier):
            raise (where / "tier").error(
                f'what it uses gives evidence of one tier. Set tier = "{declared.tier}".'
            )
        if declared.settings:
            _check_level(agent, declared.settings, where)
            values.struct(agent.settings, declared.settings, where / "with")
    call: Call | None = None
    if agent.isolate:
        call = _isolated(agent, function, name, where / "isolate")
    elif is_managed(function):
        call = functools.partial(call_entered, function, imported, configured.overruns)
    return Runnable(
        agent.name,
        agent.role,
        function,
        agent.settings,
        folder,
        agent.concurrency,
        configured.redact,
        _code_digest(function),
        retry_seconds=configured.retry_delay_ms / 1000,
        call=call,
        version=agent.version or "",
        version_from_rules=config.version_from_rules,
        imported=imported,
        overruns=configured.overruns,
    )


def check_ready_made(config: Config) -> None:
    """Raises ConfigError. The user's own code is not loaded: it may be meant for other machines."""
    for name, configured in config.agents.items():
        if configured.runs_here and isinstance(uses := configured.agent.uses, str) and ":" not in uses:
            try:
                _ready_made(uses, config.where / "agents" / name / "uses")
            except ConfigError as error:
                log.warning(f"{error} It can't run here, so its settings were not checked.")
            else:
                load_agent(config, configured)


def _check_level(agent: Agent, settings: type, where: Where) -> None:
    """In TOML, a key written below [agents.NAME.with] falls into it."""
    own = {field.encode_name for field in getattr(msgspec.inspect.type_info(settings), "fields", ())}
    for key in (field.name for field in dataclasses.fields(Agent) if field.name not in ("name", "settings")):
        if key in agent.settings and key not in own:
            raise (where / "with" / key).error(
                f"this is a key of the agent itself. Move it one level up, to [agents.{agent.name}]."
            )


def _isolated(agent: Agent, function: AgentFunction, name: tuple[str, str] | None, where: Where) -> Call:
    if sys.platform == "win32":
        raise where.error("it is not supported on Windows. Remove it.")
    from .isolation import ByName, call_isolated  # most boards need not pay for multiprocessing

    try:
        pickle.dumps(agent.settings)
        code = pickle.dumps(ByName(*name) if name else function)
    except Exception as error:
        raise where.error(
            f"the agent can't be sent to another process: {describe(error)}. "
            "Use a function at the top level of a module, and settings that can be pickled."
        ) from None
    if b"__main__" in code and not Path(getattr(sys.modules["__main__"], "__file__", "")).is_file():
        raise where.error("another process can't import a function that is in no file. Move it to a module.")
    return functools.partial(call_isolated, function, code)


def _resolve(uses: object, folder: Path, where: Where) -> tuple[Any, tuple[str, str] | None, Context]:
    """What `uses` stands for, its module and name if it was found by them, and the context of its import."""
    if not isinstance(uses, str):
        return uses, None, Context()
    source, colon, name = uses.rpartition(":")
    if not colon:
        return _ready_made(uses, where), None, Context()
    if source.endswith(".py") and not (folder / source).is_file():
        nearby = (path.name for path in folder.glob("*.py"))
        raise where.error(f"there is no file {source!r} in {folder}. {suggest(source, nearby)}")
    # As for a script, modules beside the agent's file can be imported.
    beside = folder_at((folder / source).parent.resolve() if source.endswith(".py") else folder, folder)

    def load() -> types.ModuleType:
        if source.endswith(".py"):
            return beside.run_file(folder / source)
        return importlib.import_module(beside.name_for(source))

    context = beside.context.copy()
    try:
        module = context.run(_import, load)
    except BaseException as error:
        if may_be_ctrl_c(error):
            raise
        line = f" (line {error.lineno})" if isinstance(error, SyntaxError) else ""
        raise where.error(f"{source} can't be loaded: {describe(error)}{line}.") from None
    if not hasattr(module, name):
        functions = (key for key, value in vars(module).items() if inspect.isfunction(value))
        raise where.error(f"{source} has no {name!r}. {suggest(name, functions)}")
    beside.context = context
    return getattr(module, name), (module.__name__, name), context


def _import(load: Callable[[], types.ModuleType]) -> types.ModuleType:
    """Some modules need a running event loop at their top, and some run one. Those get a second try without."""
    try:
        return load()
    except RuntimeError as error:
        if asyncio._get_running_loop() is None or not _LOOP_IS_RUNNING.search(str(error)):
            raise
        with warnings.catch_warnings(action="ignore"):  # that the coroutine was never awaited
            error.__traceback__ = None
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    with ExitStack() as undo:
        if task:
            asyncio._leave_task(loop, task)
            undo.callback(asyncio._enter_task, loop, task)
        asyncio._set_running_loop(None)
        undo.callback(asyncio._set_running_loop, loop)
        asyncio.set_event_loop(spare := asyncio.new_event_loop())
        undo.callback(asyncio.set_event_loop, loop)
        undo.callback(spare.close)
        return load()


def _ready_made(name: str, where: Where) -> object:
    from importlib.metadata import entry_points

    offered = entry_points(group=ENTRY_POINT_GROUP)
    if name not in offered.names:
        advice = (
            f'Write "{name}:FUNCTION".' if name.endswith(".py") else suggest(name, [*offered.names, EXTERNAL])
        )
        raise where.error(f'there is no ready-made agent {name!r}. {advice} Your own is "FILE.py:NAME".')
    try:
        return offered[name].load()
    except ConfigError as error:
        raise where.error(f"{str(error).rstrip('.')}.") from None
    except Exception as error:
        raise where.error(f"{name} can't be loaded: {describe(error)}.") from None


def _check_signature(function: AgentFunction, where: Where) -> None:
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        raise where.error("an agent takes one argument, its Work: def agent(work).") from None
    except ValueError:
        pass  # a built-in with no signature to read


def _code_digest(function: AgentFunction) -> str | None:
    """The SHA-256 of the file that defines a function, if there is one."""
    try:
        target = inspect.unwrap(getattr(function, "func", function))
        path = inspect.getfile(target if inspect.isroutine(target) else type(target))
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()
    except (OSError, TypeError):
        return None
