"""How policies match labels and paths. Both ignore ASCII letter case.

The gitignore matcher is ours because old ledgers must replay to the same verdicts for ever,
which no library's next release promises.
"""

import functools
import re
import string
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from blackboard._records.files import fold_ascii

T = TypeVar("T")

_TOKEN = re.compile(r"\\(.)|(\[[!^]?+\]?+(?>(?:\[:[a-z]+:\]|\\.|[^\]])*)\])|(.)", re.DOTALL)
_CLASS_ITEM = re.compile(r"\[:([a-z]+):\]|\\?(.)(?:-\\?(.))?", re.DOTALL)
_NAMED_CLASSES = {
    "alnum": string.ascii_letters + string.digits,
    "alpha": string.ascii_letters,
    "blank": " \t",
    "digit": string.digits,
    "graph": string.ascii_letters + string.digits + string.punctuation,
    "lower": string.ascii_letters,
    "print": string.ascii_letters + string.digits + string.punctuation + " ",
    "punct": string.punctuation,
    "space": string.whitespace,
    "upper": string.ascii_letters,
    "xdigit": string.hexdigits,
}

# A step takes exactly one item that it accepts. None takes any number of items.
_Steps = Sequence[Callable[[T], bool] | None]
# The folders seen so far inside one. None stands for one that matches.
_Folder = dict[str, "_Folder | None"]


class _Rule(NamedTuple):
    parts: _Steps[str]
    negated: bool
    folders_only: bool


def matching_labels(
    labels: Iterable[tuple[str, str]], wanted: Mapping[str, Sequence[str]]
) -> list[tuple[str, str]]:
    """The labels that are any one of the wanted pairs."""
    if not wanted:
        return []
    pairs = {(fold_ascii(key), fold_ascii(value)) for key, values in wanted.items() for value in values}
    return [(key, value) for key, value in labels if (fold_ascii(key), fold_ascii(value)) in pairs]


def matching_paths(paths: Iterable[str], patterns: tuple[str, ...]) -> list[str]:
    """The paths that a .gitignore file with these lines would ignore."""
    rules = _compile(patterns)
    if not rules:
        return []

    top: _Folder = {}

    def is_ruled_out(parts: Sequence[str], is_folder: bool) -> bool:
        for rule in reversed(rules):
            # The last part alone settles most rules, however deep the path is.
            could = (is_folder or not rule.folders_only) and _fits(rule.parts[-1:], parts[-1:])
            if could and _fits(rule.parts, parts):
                return not rule.negated
        return False

    def matches(parts: Sequence[str]) -> bool:
        folder = top
        for depth, name in enumerate(parts[:-1], 1):
            if name not in folder:
                folder[name] = None if is_ruled_out(parts[:depth], True) else {}
            # As in git, nothing can be taken back out of a folder that matches.
            if (inner := folder[name]) is None:
                return True
            folder = inner
        return is_ruled_out(parts, False)

    return [path for path in paths if matches(fold_ascii(path).split("/"))]


@functools.lru_cache(maxsize=256)
def _compile(patterns: tuple[str, ...]) -> list[_Rule]:
    return [_rule(line) for line in patterns if line.strip(" ") and not line.startswith("#")]


def _rule(line: str) -> _Rule:
    text = line.rstrip(" ")
    if text.endswith("\\") and text != line:
        text += " "
    negated, text = text.startswith("!"), text.removeprefix("!")
    folders_only, text = text.endswith("/"), text.removesuffix("/")
    names = _split(text.removeprefix("/")) if "/" in text else ["**", text]
    if names[-1] == "**":
        names.append("*")  # `a/**` is what lies inside a, not a itself
    parts = [None if name == "**" else functools.partial(_fits, _name_steps(name)) for name in names]
    return _Rule(parts, negated, folders_only)


def _split(text: str) -> list[str]:
    # The slash in `[^/]` parts nothing.
    names = [""]
    for token in _TOKEN.finditer(text):
        if token[0] in ("/", "\\/"):
            names.append("")
        else:
            names[-1] += token[0]
    return ["**" if len(name) > 1 and not name.strip("*") else name for name in names]


def _name_steps(name: str) -> _Steps[str]:
    steps: list[Callable[[str], bool] | None] = []
    for escaped, bracket, plain in _TOKEN.findall(name):
        if bracket:
            steps.append(functools.partial(_in_class, bracket[1:-1]))
        elif plain in ("*", "?"):
            steps.append(None if plain == "*" else bool)
        else:
            steps.append(fold_ascii(escaped or plain).__eq__)
    return steps


def _in_class(members: str, character: str) -> bool:
    negated = members[0] in "!^"
    # Try both cases of the character, because lowering the ends of `[A-z]` would change the range.
    spellings = (character, character.upper()) if character.isascii() else (character,)
    found = any(
        spelling in _NAMED_CLASSES.get(named, "") if named else first <= spelling <= max(first, last)
        for named, first, last in _CLASS_ITEM.findall(members[negated:])
        for spelling in spellings
    )
    return found != negated


def _fits(steps: _Steps[T], items: Sequence[T]) -> bool:
    # Going back only to the latest wildcard is enough, and keeps any pattern from taking exponential time.
    step = item = 0
    wildcard = resume = -1
    while item < len(items):
        if step < len(steps) and steps[step] is None:
            wildcard, resume = step, item
            step += 1
        elif step < len(steps) and (accepts := steps[step]) and accepts(items[item]):
            step, item = step + 1, item + 1
        elif wildcard >= 0:
            resume += 1
            step, item = wildcard + 1, resume
        else:
            return False
    return all(rest is None for rest in steps[step:])
