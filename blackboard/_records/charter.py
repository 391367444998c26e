"""The charter: who is on a board, and the policies that cases are judged by."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta

from . import limits
from .fields import (
    REFEREE,
    ROOT,
    Count,
    Digest,
    Duration,
    Finding,
    Fraction,
    LabelFilter,
    Name,
    Nonce,
    PublicKey,
    Role,
    Shape,
    Tier,
)

RULES_VERSION = 2  # the newest

Keys = Annotated[tuple[PublicKey, ...], Meta(max_length=limits.KEYS_PER_MEMBER_MAX)]
Verifiers = Annotated[tuple[Name, ...], Meta(max_length=limits.VERIFIERS_PER_LIST_MAX)]
Critics = Annotated[tuple[Name, ...], Meta(max_length=limits.REVIEWS_PER_ROUND_MAX)]
Pattern = Annotated[str, Meta(min_length=1, max_length=limits.PATH_BYTES_MAX)]
Patterns = Annotated[tuple[Pattern, ...], Meta(max_length=limits.PATTERNS_MAX)]
Rounds = Annotated[int, Meta(ge=1, le=limits.ROUNDS_MAX)]
Retries = Annotated[int, Meta(ge=0, le=limits.RETRIES_MAX)]


class When(Shape, frozen=True, kw_only=True):
    """A check applies if each filter that is given matches."""

    paths: Patterns = ()
    labels: LabelFilter = {}  # noqa: RUF012 (msgspec copies it)


class Member(Shape, frozen=True, kw_only=True):
    role: Role
    keys: Keys
    tier: Tier | None = None
    family: Name | None = None
    timeout_ms: Duration = 600_000
    retries: Retries = 2
    max_age_ms: Duration | None = None
    subscribe: LabelFilter | None = None  # an empty filter takes every case
    # From here on, rules 2.
    needs: Verifiers = ()
    citable: Annotated[tuple[Finding, ...], Meta(max_length=4)] | None = None
    when: When | None = None
    required: bool = False


def with_needs(checks: Iterable[str], members: Mapping[str, Member]) -> list[str]:
    """These checks, and then all that they need, directly or not. Each comes once."""
    names = list(dict.fromkeys(checks))
    for name in names:  # the list grows as it is read
        names += (need for need in members[name].needs if need not in names)
    return names


class Policy(Shape, frozen=True, kw_only=True):
    generator: Name | None = None
    triage: Verifiers = ()
    require: Verifiers = ()
    consult: Verifiers = ()
    critics: Critics = ()
    on_request: Verifiers = ()
    max_requests: Annotated[int, Meta(ge=0, le=limits.REQUESTS_MAX)] = 2
    protect: Patterns = ()
    samples: Annotated[int, Meta(ge=1, le=limits.SAMPLES_MAX)] = 1
    polish_rounds: Annotated[int, Meta(ge=0, le=limits.ROUNDS_MAX)] = 0
    lessons: Annotated[int, Meta(ge=0, le=limits.LESSONS_RECALLED_MAX)] = 0
    distinct_families: bool = False
    max_rounds: Rounds = 3
    max_tokens: Count | None = None
    patience: Rounds | None = None
    min_confidence: Fraction | None = None
    escalate_on: LabelFilter = {}  # noqa: RUF012 (msgspec copies it)
    clears_doubt: Verifiers = ()
    require_quote: bool = True
    uncited: Literal["advise", "escalate"] = "advise"
    on_exhausted: Literal["reject", "escalate"] = "reject"
    deadline_ms: Duration = 7 * 24 * 3_600_000
    # From here on, rules 2.
    tools: Verifiers = ()
    max_asks: Annotated[int, Meta(ge=0, le=limits.ASKS_MAX)] = 16
    review: Patterns = ()
    require_citations: bool = False


MEMBER_KEYS_OF_RULES_2 = ("needs", "citable", "when", "required")
POLICY_KEYS_OF_RULES_2 = ("tools", "max_asks", "review", "require_citations")


class Charter(Shape, frozen=True, kw_only=True):
    """The first charter has a `nonce`, and its ID is the board's. Later ones name `board` and `replaces`."""

    board: Digest | None = None
    author: Name
    nonce: Nonce | None = None
    replaces: Digest | None = None
    name: Name
    rules: Count
    root_keys: Keys
    referee_keys: Keys
    revoked: tuple[PublicKey, ...] = ()
    members: Annotated[dict[Name, Member], Meta(max_length=limits.MEMBERS_MAX)]
    policies: Annotated[dict[Name, Policy], Meta(max_length=limits.POLICIES_MAX)]

    def holders(self) -> Iterator[tuple[str, "Holder"]]:
        """Each key that may sign, with who holds it."""
        yield from ((key, Holder(ROOT, ROOT)) for key in self.root_keys)
        yield from ((key, Holder(REFEREE, REFEREE)) for key in self.referee_keys)
        for name, member in self.members.items():
            yield from ((key, Holder(name, member.role)) for key in member.keys)


class Holder(NamedTuple):
    name: str
    role: str
