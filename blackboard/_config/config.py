"""A board's checked configuration, whether it came from blackboard.toml or from code.

A mistake is found here, before anything is opened or written, and its error names the key. Values are
checked against the charter's own types, so a config that passes makes a charter that the rules admit.
Advice is only ever a warning, and lives here and not in the rules: it may grow stricter, and what a
ledger may hold may not.
"""

import dataclasses
import functools
import itertools
import os
import re
import string
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, get_type_hints

import msgspec

from blackboard import _log as log
from blackboard._api.definitions import Agent, Policy
from blackboard._bus.messages import CONCURRENCY_MAX
from blackboard._bus.nats.address import Address
from blackboard._files.trees import STATE_FOLDER
from blackboard._records import charter, limits
from blackboard._records.fields import LabelText
from blackboard._rules import CharterError, check_name, check_terms, matching_paths
from blackboard._tasks import Overruns

from . import values
from .values import ListedKey, Where
from .witnesses import NO_WITNESSES, Witnesses

CONFIG_FILE = "blackboard.toml"
WORKING_ROLES = ("generator", "verifier", "critic")
# A subscriber that is down holds up every round for this long, so its default is short.
SUBSCRIBER_TIMEOUT = "30s"
RETRY_DELAY = "1s"
EXTERNAL = "external"  # as `uses`: no worker runs it, and `blackboard answer` brings its findings

_AGENTS_MAX = limits.MEMBERS_MAX - 2  # the board adds a submitter and an operator of its own
_REPORTS = ("junit", "sarif")  # settings that name what a check writes
_Concurrency = Annotated[int, msgspec.Meta(ge=1, le=CONCURRENCY_MAX)]
_Positive = Annotated[int, msgspec.Meta(ge=1, le=10**9)]


class Limits(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """For each member."""

    open_cases: _Positive = 20_000
    records_per_second: _Positive = 5_000


@dataclass(frozen=True)
class ConfiguredAgent:
    """A configured member. Its `terms` lack the keys, which the charter gets from `listed` or the keyring."""

    agent: Agent
    terms: charter.Member
    listed: tuple[ListedKey, ...]
    redact: tuple[re.Pattern[str], ...]
    retry_delay_ms: int
    # Here, because a thread outlasts the worker that started it.
    overruns: Overruns = field(default_factory=Overruns, compare=False)

    @functools.cached_property
    def runs_here(self) -> bool:
        return self.agent.uses is not None and not self.is_external

    @property
    def is_external(self) -> bool:
        return isinstance(self.agent.uses, str) and self.agent.uses == EXTERNAL

    @property
    def code_paths(self) -> list[str]:
        """Where its code would be, from the board's folder, if it is there."""
        source = self.agent.uses.rpartition(":")[0] if isinstance(self.agent.uses, str) else ""
        if not source or source.endswith(".py"):
            return [source] if source else []
        return [f"{source.replace('.', '/')}{end}" for end in (".py", "/__init__.py")]

    @property
    def setting_paths(self) -> list[str]:
        """What in its `with` may name a file that it judges by: a schema, a snapshot, the script that it runs."""
        texts = [v for key, v in self.agent.settings.items() if isinstance(v, str) and key not in _REPORTS]
        run = self.agent.settings.get("run")
        words = [word for word in run if isinstance(word, str)] if isinstance(run, list) else []
        # Other arguments are as likely to be the code under test.
        texts += [word for word in words[:1] if "/" in word] + [
            word for word in words if word.endswith(".sh")
        ]
        return [text for text in texts if not Path(text).is_absolute()]


@dataclass(frozen=True)
class Config:
    where: Where
    name: str
    folder: Path | None  # None: the board lives in memory
    agents: dict[str, ConfiguredAgent] = field(default_factory=dict)
    policies: dict[str, charter.Policy] = field(default_factory=dict)
    rules: int | None = None  # None: it asks for no version, so a new board has the first
    address: Address | None = None
    board_id: str | None = None
    root_keys: tuple[ListedKey, ...] = ()
    referee_keys: tuple[ListedKey, ...] = ()
    revoked: frozenset[str] = frozenset()
    limits: Limits = field(default_factory=Limits)
    witnesses: Witnesses = NO_WITNESSES
    file: Path | None = None  # None: it was made in code
    made_ns: int = field(default_factory=time.time_ns)
    made_in: Path = Path()  # where the relative paths of a board with no folder start

    @functools.cached_property
    def state_folder(self) -> Path | None:
        return self.folder / STATE_FOLDER if self.folder else None

    @functools.cached_property
    def redactions(self) -> Mapping[str, tuple[re.Pattern[str], ...]]:
        return {name: each.redact for name, each in self.agents.items()}

    @functools.cached_property
    def external(self) -> frozenset[str]:
        return frozenset(name for name, each in self.agents.items() if each.is_external)

    @property
    def version_from_rules(self) -> int:
        """Under older rules than these, agents' versions are left off: a fleet may have members that refuse them."""
        return 2 if self.address else 1

    @property
    def default_policy(self) -> str:
        return next(iter(self.policies)) if len(self.policies) == 1 else "default"

    def agent_files(self) -> list[Path]:
        folder = self.folder or self.made_in
        return [(folder / path).resolve() for each in self.agents.values() for path in each.code_paths]

    def gate_files(self) -> list[str]:
        """The config, the agents' code, and the protected files that their settings name. From the board's folder."""
        code = {path for each in self.agents.values() for path in each.code_paths}
        named = {os.path.normpath(path) for each in self.agents.values() for path in each.setting_paths}
        for policy in self.policies.values():
            code.update(matching_paths(named, policy.protect))
        folder = self.folder or self.made_in
        return [CONFIG_FILE, *sorted(path for path in code if os.path.isfile(folder / path))]  # noqa: PTH113


def check_members(
    agents: Iterable[Agent], policies: Mapping[str, Policy], rules: object, where: Where
) -> tuple[dict[str, ConfiguredAgent], dict[str, charter.Policy], int | None]:
    """Also returns the version of the rules that they ask for. Raises ConfigError."""
    if len(policies) > limits.POLICIES_MAX:
        raise (where / "policies").error(f"a board takes at most {limits.POLICIES_MAX}. Split it in two.")
    members: dict[str, ConfiguredAgent] = {}
    for agent in agents:
        if len(members) == _AGENTS_MAX:
            raise (where / "agents").error(f"a board takes at most {_AGENTS_MAX} agents. Split it in two.")
        if not isinstance(agent, Agent) or not isinstance(agent.name, str):
            raise (where / "agents").error('expected Agent("name", function, role=...) for each.')
        if agent.name in members:
            raise (where / "agents" / agent.name).error("two agents have this name. Rename one.")
        members[agent.name] = _configured(agent, where / "agents" / agent.name)
    terms = {name: check_policy(policy, where / "policies" / name) for name, policy in policies.items()}
    try:
        check_terms({name: each.terms for name, each in members.items()}, terms)
    except CharterError as error:
        raise located(error, where) from None
    for name, policy in terms.items():
        for key in ("triage", "on_request", "tools"):
            for verifier in getattr(policy, key):
                if members[verifier].is_external:
                    raise (where / "policies" / name / key).error(
                        f"{verifier!r} is external, so it only checks claims. Name it under require or consult."
                    )
        if policy.distinct_families:
            _check_models_differ(policy, members, where / "policies" / name / "distinct_families")
    return members, terms, rules_asked_for(rules, members, policies, where)


def rules_asked_for(
    given: object, members: Mapping[str, ConfiguredAgent], policies: Mapping[str, Policy], where: Where
) -> int | None:
    rules: int | None = values.convert(given, int | None, where / "board" / "rules")
    if rules is not None and not 1 <= rules <= charter.RULES_VERSION:
        raise (where / "board" / "rules").error("choose 1 or 2. Later rules need a newer Blackboard.")
    agents = {name: each.agent for name, each in members.items()}
    for table, named, keys in (
        ("agents", agents, charter.MEMBER_KEYS_OF_RULES_2),
        ("policies", policies, charter.POLICY_KEYS_OF_RULES_2),
    ):
        for name, key in itertools.product(named, keys):
            if getattr(named[name], key) is not None:
                if rules == 1:
                    raise (where / table / name / key).error("it needs rules 2. Set rules = 2, or remove it.")
                return rules or 2
    return rules


def _check_models_differ(
    policy: charter.Policy, members: Mapping[str, ConfiguredAgent], where: Where
) -> None:
    """The charter has only each agent's word for its family, which a change of model can leave behind."""
    model = members[policy.generator or ""].agent.settings.get("model")
    for name in (*policy.critics, *policy.triage, *policy.consult, *policy.on_request, *policy.tools):
        if model and members[name].agent.settings.get("model") == model:
            raise where.error(
                f"{name!r} has the generator's with.model, so it is of the same family. Change it."
            )


def protect_the_gate(
    policy: charter.Policy, members: Iterable[ConfiguredAgent], folder: Path, where: Where
) -> charter.Policy:
    """A candidate may not touch the config, nor the agents' files unless a `!` pattern lets it.

    They match at any depth, because the board's folder may be anywhere in the tree that is gated.
    """
    named = (path for each in members for path in (*each.code_paths, *each.setting_paths))
    paths = {Path(path) for path in named if os.path.isfile(folder / path)}  # noqa: PTH113 (never raises)
    inside = ("/".join(part for part in path.parts if part not in ("..", "/")) for path in paths)
    patterns = ["**/" + re.sub(r"([*?\[\\])", r"\\\1", path) for path in sorted(inside)]
    protect = (*patterns, *policy.protect, CONFIG_FILE, f"{STATE_FOLDER}/")
    if len(protect) > limits.PATTERNS_MAX:
        raise (where / "protect").error(
            f"the limit is {limits.PATTERNS_MAX} patterns, and {len(protect) - len(policy.protect)} of them "
            "protect the gate's own files. Remove some."
        )
    return msgspec.structs.replace(
        policy, protect=values.convert(protect, charter.Patterns, where / "protect")
    )


def check_board_name(name: object, where: Where) -> str:
    text: str = values.convert(name, str, where / "board" / "name")
    try:
        check_name(text, ("board", "name"))
    except CharterError as error:
        raise located(error, where) from None
    return text


def located(error: CharterError, where: Where) -> Exception:
    return Where(where.source, error.where).error(error.problem)


def _configured(agent: Agent, where: Where) -> ConfiguredAgent:
    subscribes = agent.subscribe is not False
    if subscribes and not isinstance(agent.subscribe, bool | Mapping):
        raise (where / "subscribe").error('expected true, false, or labels such as { team = ["payments"] }.')
    may_lapse = subscribes and not agent.required
    terms = {
        "role": agent.role,
        "keys": (),
        "tier": agent.tier,
        "family": agent.family,
        "retries": agent.retries,
        "timeout": SUBSCRIBER_TIMEOUT if agent.timeout is None and may_lapse else agent.timeout,
        "max_age": agent.max_age,
        "subscribe": ({} if agent.subscribe is True else agent.subscribe) if subscribes else None,
        "needs": agent.needs,
        "citable": agent.citable,
        "when": None if agent.when is None else _when(agent.when, where / "when"),
        "required": agent.required,
    }
    member: charter.Member = _to_charter(terms, charter.Member, where)
    listed = values.listed_keys(agent.public_key, where / "public_key")
    values.convert(agent.concurrency, _Concurrency, where / "concurrency")
    values.table(agent.settings, where / "with")
    if agent.uses is None:
        if agent.role in WORKING_ROLES and not listed:
            raise where.error("it needs `uses` to run here, or `public_key` to run elsewhere.")
    elif agent.role not in WORKING_ROLES:
        raise (where / "uses").error(f"{agent.role}s run no code. Remove it.")
    elif not (
        isinstance(agent.uses, str | AbstractContextManager | AbstractAsyncContextManager)
        or callable(agent.uses)
    ):
        raise (where / "uses").error('expected "FILE.py:NAME", "MODULE:NAME" or a ready-made agent\'s name.')
    values.convert(agent.isolate, bool, where / "isolate")
    if (
        agent.version is not None
        and not values.convert(agent.version, LabelText, where / "version").isprintable()
    ):
        raise (where / "version").error('expected one line of text, such as "1.4.2".')
    delay = RETRY_DELAY if agent.retry_delay is None else agent.retry_delay
    redact = _regexes(agent.redact, where / "redact")
    delay_ms = values.duration_ms(delay, where / "retry_delay", least=0)
    if agent.uses is None:
        _check_keys_of_a_worker(agent, where)
    configured = ConfiguredAgent(agent, member, listed, redact, delay_ms)
    if configured.is_external:
        _check_external(agent, may_lapse, where)
    return configured


def _check_external(agent: Agent, may_lapse: bool, where: Where) -> None:
    if agent.role != "verifier":
        raise (where / "role").error(f"what it uses is a verifier, not a {agent.role}.")
    if agent.timeout is not None and not may_lapse:
        raise (where / "timeout").error(
            "an external check has until the case's deadline. Set the policy's instead."
        )
    for key in ("isolate", "retry_delay", "retries", "concurrency"):
        if getattr(agent, key) != getattr(Agent, key):
            raise (where / key).error("an external check runs no code here. Remove it.")
    if agent.settings:
        raise (where / "with").error("an external check takes no settings. Remove it.")


def _when(given: object, where: Where) -> charter.When:
    when: charter.When = _to_charter(values.table(given, where, ("paths", "labels")), charter.When, where)
    _check_patterns(when.paths, where / "paths")
    return when


def _check_keys_of_a_worker(agent: Agent, where: Where) -> None:
    """A member without `uses` has no worker here. Most keys for one only warn, so that old configs load."""
    works = agent.role in WORKING_ROLES
    problem = (
        "it does not reach a worker that runs elsewhere. Set it in the config that has this agent's `uses`."
        if works
        else f"it has no effect, because {agent.role}s run no code. Remove it."
    )
    for key, given in (("isolate", agent.isolate), ("retry_delay", agent.retry_delay is not None)):
        if given:
            raise (where / key).error(problem)
    idle = {
        "concurrency": agent.concurrency != Agent.concurrency,
        "with": set(agent.settings) - ({"model"} if works else set()),  # distinct_families reads the model
        "redact": works and agent.redact,
        "version": agent.version,
        "timeout": not works and agent.timeout is not None,
        "retries": not works and agent.retries != Agent.retries,
    }
    for key in filter(idle.get, idle):
        log.warning(f"{where / key}: {problem}")


def check_policy(policy: Policy, where: Where) -> charter.Policy:
    if not isinstance(policy, Policy):
        raise where.error("expected a Policy.")
    fields = {each.name: getattr(policy, each.name) for each in dataclasses.fields(policy)}
    terms: charter.Policy = _to_charter(fields, charter.Policy, where)
    for pattern in terms.protect:
        # Only a warning, since an existing charter may hold any pattern.
        if flaw := _flaw_in(pattern):
            log.warning(f"{where / 'protect'}: {pattern!r} does not match what it seems to. {flaw}")
    _check_patterns(terms.review, where / "review")
    return terms


def _check_patterns(patterns: Sequence[str], where: Where) -> None:
    """One that misses would skip a check or a person, unseen."""
    for pattern in patterns:
        if flaw := _flaw_in(pattern):
            raise where.error(f"{pattern!r} does not match what it seems to. {flaw}")
    if patterns and all(pattern.startswith("!") or not pattern.strip(" ") for pattern in patterns):
        raise where.error(
            "it matches nothing, since ! only takes back what is matched before it. "
            'For all but docs, write ["/*", "!/docs"].'
        )


def _flaw_in(pattern: str) -> str | None:
    """Why a pattern misses the paths that its author had in mind."""
    text = re.sub(r"\\[^\w/]", "_", pattern).rstrip(" ").removeprefix("!")
    if pattern.startswith("#"):
        return r"It is a comment. For a name that starts with #, write \#."
    if "\\" in text:
        return "A backslash escapes the next character. Put / between folders."
    if {"", ".", ".."}.intersection(text.removeprefix("/").removesuffix("/").split("/")):
        return "No path has an empty, '.' or '..' part. Remove that part; a leading / stands for the top."
    if re.search(r"\{[^{}]*,[^{}]*\}|[@+?*!]\(.*\|.*\)", text):
        return "A pattern has no alternatives. Write a pattern for each."
    if text != text.lstrip(" ") or text.startswith("^"):
        return "These are gitignore patterns, in which a leading space or ^ is part of the name. Remove it."
    for named in re.findall(r"\[:\w*:\](?=[^/]*\])", text):
        if not matching_paths([f"x{each}" for each in string.printable], (f"x[{named}]",)):
            return f"{named} is not a class that is known here. List the characters instead."
    return None


def _to_charter(fields: Mapping[str, object], type_: Any, where: Where) -> Any:
    """Check each field against the charter's own type for it, so the two can't drift apart."""
    hints, converted = _hints(type_), {}
    for key, value in fields.items():
        if value is None and key != "role":
            continue
        if f"{key}_ms" in hints:
            converted[f"{key}_ms"] = values.duration_ms(value, where / key)
            continue
        if key in ("subscribe", "escalate_on", "labels"):
            value = values.label_filter(value, where / key)
        converted[key] = values.convert(value, hints[key], where / key)
    return type_(**converted)


@functools.cache
def _hints(type_: type) -> dict[str, Any]:
    return get_type_hints(type_, include_extras=True)


def _regexes(texts: object, where: Where) -> tuple[re.Pattern[str], ...]:
    patterns = []
    for number, text in enumerate(values.convert(texts, list[str], where), 1):
        try:
            patterns.append(re.compile(text))
        except (re.error, RecursionError, OverflowError) as error:
            raise where.error(f"pattern {number} is not a regular expression: {error}.") from None
    return tuple(patterns)
