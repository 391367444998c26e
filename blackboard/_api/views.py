"""What users are shown of a case: an agent its Work, and a submitter the Result.

These are plain values, copied from a `CaseFile`, so that the wire types can change under them. Only the contents
of files are not copied: they are read when they are asked for. A Work's checkouts belong to its Workspace, which
the worker closes once the answer is stored.
"""

import asyncio
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Self

import msgspec

from blackboard._cases.case import CaseFile, RoundFile
from blackboard._files.blobs import BlobSource, read_blob
from blackboard._files.trees import fill_new_folder
from blackboard._ledger.block import CheckedEntry
from blackboard._records import bodies, limits
from blackboard._records.charter import Member
from blackboard._records.envelope import Record
from blackboard._records.errors import UsageError, needs_rules_2, suggest
from blackboard._records.fields import ACCEPTED
from blackboard._records.files import File, overlay
from blackboard._rules import CitationScope, rule_on_citation
from blackboard._tasks import clean_up_in_thread

from .answers import Assertion, Citation, Labels, Lesson, Rebuttal, clean, plain
from .quotes import snap

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LAST_MS = (datetime.max.replace(tzinfo=UTC) - _EPOCH) // timedelta(milliseconds=1)


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """A verifier's finding, as the ledger holds it. Cite it by `id`."""

    id: str
    round: int
    verifier: str
    outcome: str
    output: str
    score: float | None = None
    as_of: datetime | None = None
    tier: str | None = None
    claim: str | None = None
    volunteered: bool = False
    request: str | None = None
    """What an agent asked, if this is the answer."""
    model: str = ""
    """The model that wrote the output, if one did."""
    command: list[str] = field(default_factory=list)
    exit_status: int | None = None
    sandbox: str = ""
    duration_ms: int = 0
    needs_human: bool = False
    version: str = ""
    """The verifier's, if its config gives one."""

    @property
    def attachments(self) -> Mapping[str, bytes]:
        """Its files, by name. They are no field, so that a copy of the fields is plain data."""
        attached: Mapping[str, bytes] = vars(self).get("_attachments", {})
        return attached


@dataclass(frozen=True, kw_only=True)
class RuledObjection:
    """An objection with the referee's ruling: `standing` is upheld or advisory, and `reason` says why."""

    round: int
    critic: str
    text: str
    blocking: bool
    standing: str
    reason: str
    cites: list[Citation]
    citation_rulings: list[str]
    claim: str | None = None
    model: str = ""
    id: str = ""
    """What a Rebuttal names."""
    version: str = ""


@dataclass(frozen=True, kw_only=True)
class RuledAssertion(Assertion):
    """An assertion with its ruling: `standing` is upheld if a citation holds, and `reason` says why."""

    standing: str
    reason: str
    citation_rulings: list[str]


@dataclass(frozen=True, kw_only=True)
class RuledRebuttal(Rebuttal):
    """A rebuttal with its ruling, and with the objection that it answers, if there is one such."""

    standing: str
    reason: str
    citation_rulings: list[str]
    against: RuledObjection | None = None


@dataclass(frozen=True, kw_only=True)
class Round:
    """An earlier round of a case. Of several samples, it shows the one that was revised."""

    number: int
    files: Mapping[str, bytes] = field(default_factory=dict)
    statement: str = ""
    evidence: Mapping[str, Evidence] = field(default_factory=dict)
    objections: list[RuledObjection] = field(default_factory=list)
    outcome: str = "revise"
    reason: str = ""
    feedback: str = ""
    assertions: list[RuledAssertion] = field(default_factory=list)


class Files(Mapping[str, bytes]):
    """Path to content, read when it is asked for. A link's content is its target."""

    def __init__(self, files: Iterable[File], source: BlobSource) -> None:
        self._files = {file.path: file for file in files if file.mode != "deleted"}
        self._source = source

    def __getitem__(self, path: str) -> bytes:
        file = self._files[path]
        return read_blob(self._source, file.blob) if file.blob else (file.target or "").encode()

    def __contains__(self, path: object) -> bool:
        return path in self._files

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)

    def __repr__(self) -> str:
        return f"Files({list(self._files)})"

    def __deepcopy__(self, memo: object) -> Self:
        return self  # it never changes, and its source may be a database


def to_datetime(time_ms: int) -> datetime:
    return _EPOCH + timedelta(milliseconds=min(time_ms, _LAST_MS))


def to_ms(time: datetime) -> int:
    return max(0, (time - _EPOCH) // timedelta(milliseconds=1))


@dataclass(frozen=True)
class OutOfReach:
    """Stands for the source of attachments that were not fetched."""

    why: str = "This attachment was not fetched. `blackboard export` writes every one."

    def open_blob(self, sha256: str) -> BinaryIO:
        raise UsageError(self.why)


def evidence_views(
    rounds: Iterable[RoundFile], members: Mapping[str, Member], source: BlobSource
) -> list[Evidence]:
    return [evidence_view(record, round_, members, source) for round_ in rounds for record in round_.evidence]


def evidence_view(
    record: Record[bodies.Evidence], round_: RoundFile, members: Mapping[str, Member], source: BlobSource
) -> Evidence:
    body = record.body
    terms, request = members.get(body.author), round_.request_for(body) if body.request else None
    view = Evidence(
        id=record.id,
        round=body.round,
        verifier=body.author,
        outcome=body.outcome,
        output=body.output,
        score=body.score,
        as_of=None if body.method.as_of_ms is None else to_datetime(body.method.as_of_ms),
        tier=terms.tier if terms else None,
        claim=body.claim,
        volunteered=body.attempt == 0,
        request=request.body.text if request else None,
        model=body.usage.model,
        command=list(body.method.command),
        exit_status=body.method.exit_status,
        sandbox=body.method.sandbox,
        duration_ms=body.usage.time_ms,
        needs_human=body.needs_human,
        version=body.usage.version,
    )
    if body.attachments:
        files = (File(each.name, "file", each.sha256, each.size) for each in body.attachments)
        vars(view)["_attachments"] = Files(files, source)
    return view


def by_verifier(views: Sequence[Evidence]) -> dict[str, Evidence]:
    """A verifier's name is its latest assigned check. What it volunteered or was asked follows, as NAME#2 and on."""
    further = [view for view in views if view.volunteered or view.request is not None]
    named = {view.verifier: view for view in views if not view.volunteered and view.request is None}
    for view in further:
        name, count = view.verifier, 1
        while named.setdefault(name, view) is not view:
            count += 1
            name = f"{view.verifier}#{count}"
    return named


def objection_views(round_: RoundFile) -> list[RuledObjection]:
    return [
        RuledObjection(
            round=round_.number,
            critic=review.author,
            text=objection.text,
            blocking=objection.blocking,
            standing=ruling.standing,
            reason=ruling.reason,
            cites=_citations(objection.cites),
            citation_rulings=list(ruling.citations),
            claim=review.claim,
            model=review.usage.model,
            id=id_,
            version=review.usage.version,
        )
        for id_, (review, objection, ruling) in round_.objections_by_id()
    ]


def assertion_views(ruled: Iterable[tuple[bodies.Assertion, bodies.Ruling]]) -> list[RuledAssertion]:
    return [RuledAssertion(said.text, _citations(said.cites), **_ruling(ruling)) for said, ruling in ruled]


def rebuttal_views(
    ruled: Iterable[tuple[bodies.Rebuttal, bodies.Ruling]], objections: Iterable[RuledObjection]
) -> list[RuledRebuttal]:
    by_id = {objection.id: objection for objection in objections}
    return [
        RuledRebuttal(
            said.objection,
            said.text,
            _citations(said.cites),
            **_ruling(ruling),
            against=by_id.get(said.objection),
        )
        for said, ruling in ruled
    ]


def _citations(cites: Iterable[bodies.Citation]) -> list[Citation]:
    return [Citation(citation.evidence, citation.quote) for citation in cites]


def _ruling(ruling: bodies.Ruling) -> dict[str, Any]:
    return {"standing": ruling.standing, "reason": ruling.reason, "citation_rulings": list(ruling.citations)}


def round_view(
    round_: RoundFile, members: Mapping[str, Member], source: BlobSource, attachments: BlobSource
) -> Round:
    """A round that a person sent back may have no claim."""
    round_ = round_.judged()
    assert round_.verdict is not None
    return Round(
        number=round_.number,
        files=Files(round_.files, source),
        statement=round_.claim.body.statement if round_.claim else "",
        evidence=by_verifier(evidence_views([round_], members, attachments)),
        objections=objection_views(round_),
        outcome=round_.verdict.body.outcome,
        reason=round_.verdict.body.reason,
        feedback=round_.feedback,
        assertions=assertion_views(round_.assertions()),
    )


@dataclass(frozen=True, kw_only=True)
class Result:
    """A case at its latest verdict. `files` is what it judged, whatever the outcome, so check that first."""

    case: str
    outcome: str
    reason: str
    rounds: int
    claim: str | None
    statement: str
    files: dict[str, bytes] = field(repr=False)
    deleted: list[str] = field(repr=False)
    feedback: str
    evidence: list[Evidence] = field(repr=False)
    objections: list[RuledObjection] = field(repr=False)
    assertions: list[RuledAssertion] = field(default_factory=list, repr=False)
    """Those of `claim`."""
    rebuttals: list[RuledRebuttal] = field(default_factory=list, repr=False)
    checks: dict[str, str] = field(default_factory=dict, repr=False)
    """How each required check stands on `claim`, such as "pass" or "skipped"."""

    def __bool__(self) -> bool:
        """So that `if result:` fails closed."""
        return self.outcome in ACCEPTED


@dataclass(frozen=True, kw_only=True)
class Entry:
    """A record in its place in the ledger. Its signature, signer and place have been checked."""

    position: int
    time: datetime
    id: str
    kind: str
    author: str
    case: str | None
    payload: dict[str, Any]


def evidence_of(file: CaseFile, attachments: BlobSource | None = None) -> list[Evidence]:
    return evidence_views((file.triage, *file.rounds), file.members, attachments or OutOfReach())


def objections_of(file: CaseFile) -> list[RuledObjection]:
    return [objection for round_ in file.rounds for objection in objection_views(round_)]


def assertions_of(file: CaseFile) -> list[RuledAssertion]:
    """Those of the claim that stands, as the latest verdict on it ruled."""
    if not (file.claim and file.claim.body.assertions):
        return []
    rulings = verdict.assertions if (verdict := file.judgement) else ()
    return assertion_views(zip(file.claim.body.assertions, rulings, strict=False))


def rebuttals_of(file: CaseFile) -> list[RuledRebuttal]:
    ruled = [each for round_ in file.rounds[1:] for each in round_.rebuttals()]
    return rebuttal_views(ruled, objections_of(file)) if ruled else []


def entry_of(entry: CheckedEntry) -> Entry:
    position, time_ms, record = entry
    return Entry(
        position=position,
        time=to_datetime(time_ms),
        id=record.id,
        kind=record.kind,
        author=record.body.author,
        case=record.case,
        payload=msgspec.json.decode(record.envelope.payload),
    )


if TYPE_CHECKING:
    _ConcretePath = Path
else:
    _ConcretePath = type(Path())  # Path itself can't be subclassed before Python 3.12


class Checkout(_ConcretePath):
    """A Path that `with` also accepts. Either way, the folder goes when the work ends."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        pass


class Workspace:
    """The files of one piece of work, and the folders that it has had them written to."""

    def __init__(self, inputs: Sequence[File], candidate: Sequence[File], source: BlobSource) -> None:
        self.inputs = inputs
        self.candidate = candidate
        self.source = source
        self._folders: list[tempfile.TemporaryDirectory[str]] = []
        # An agent's thread can outlive its work, and must not write a folder that nobody would remove.
        self._writing = threading.Lock()
        self._closed = False
        self.was_read = False

    def note_read(self) -> None:
        """A tool that never looks at the candidate speaks of the whole case."""
        self.was_read = True

    def checkout(self) -> Checkout:
        with self._writing:
            folder = self._new_folder()
            fill_new_folder(overlay(self.inputs, self.candidate), self.source, Path(folder).resolve())
        return Checkout(folder)

    def scratch(self) -> Path:
        """An empty folder, which goes with the checkouts."""
        with self._writing:
            return Path(self._new_folder())

    def _new_folder(self) -> str:
        if self._closed:
            raise UsageError("This work has ended. Make a checkout before the agent returns or times out.")
        self._folders.append(
            tempfile.TemporaryDirectory(prefix="blackboard-work-", ignore_cleanup_errors=True)
        )
        return self._folders[-1].name

    def clear(self) -> None:
        with self._writing:
            while self._folders:
                self._folders.pop().cleanup()

    async def close(self) -> None:
        self._closed = True
        if self._writing.locked() or self._folders:
            await clean_up_in_thread(self.clear)


@dataclass(slots=True)
class Charged:
    tokens: int = 0
    model: str = ""

    def add(self, tokens: int, model: str) -> None:
        self.tokens += tokens
        self.model = model or self.model


@dataclass(kw_only=True, eq=False)
class Work:
    """One assignment. To make one in a test, use `blackboard.testing.make_work`."""

    role: str
    case: str
    goal: str
    labels: Labels
    round: int
    """From 1. In triage it is 0."""
    sample: int
    """Which of the round's `samples` this is, from 1."""
    samples: int
    statement: str
    """What the candidate's author said of it."""
    evidence: Mapping[str, Evidence]
    """On the candidate, and from triage, by verifier name."""
    feedback: str
    """The last round's raw failing output and upheld objections, or what to polish. Empty at first."""
    history: Sequence[Round]
    lessons: Sequence[Lesson]
    """For a generator: this case's own, then the most relevant of other cases."""
    request: str | None
    """For a verifier: what a critic or the generator asked it."""
    on_request: Sequence[str]
    """For a critic: the verifiers that it may ask now."""
    settings: Mapping[str, Any] = field(repr=False)
    """The agent's `with` table."""
    folder: Path
    """The board's folder. Relative paths in `settings` start here."""
    timed_out: bool = False
    """Set just before an async agent is cancelled for time. It may still return a `fail`."""
    rules: int = 1
    """The version of the rules that judge this case."""
    claim: str | None = None
    """The ID of the claim to check or review. It is the same in every attempt, so it can key a side effect."""
    tools: Sequence[str] = ()
    """For a generator or a critic: the verifiers that it may `ask`."""
    assertions: Sequence[RuledAssertion] = ()
    """The candidate's, each with how the referee would rule on it."""
    rebuttals: Sequence[RuledRebuttal] = ()
    """The candidate's answers to the objections of the round before."""
    _asker: Callable[[str, str, bool], Future[Evidence]] | None = field(default=None, repr=False)
    _workspace: Workspace = field(repr=False)
    _scope: Callable[[], CitationScope] = field(repr=False)
    _charged: Charged = field(default_factory=Charged, repr=False)
    _lead_ms: int = field(default=0, repr=False)

    def __post_init__(self) -> None:
        self._trees = self._workspace.inputs, self._workspace.candidate
        self._inputs = Files(self._workspace.inputs, self._workspace.source)
        self._files = Files(self._workspace.candidate, self._workspace.source)

    @property
    def inputs(self) -> Mapping[str, bytes]:
        return self._inputs

    @property
    def files(self) -> Mapping[str, bytes]:
        """The candidate. A generator sees the last round's."""
        self._workspace.note_read()
        return self._files

    @property
    def deleted(self) -> list[str]:
        self._workspace.note_read()
        return [file.path for file in self._workspace.candidate if file.mode == "deleted"]

    def checkout(self) -> Checkout:
        """A new private folder that holds the inputs with the candidate laid over them."""
        self._workspace.note_read()
        return self._workspace.checkout()

    async def ask(self, tool: str, text: str) -> Evidence:
        """Ask one of `tools`, and return the evidence that it signs.

        Raises RefusedError if the round has no asks left, or the tool could not answer.
        """
        return await asyncio.wrap_future(self._ask(tool, text, blocking=False))

    def ask_sync(self, tool: str, text: str) -> Evidence:
        """`ask`, for an agent that is not async."""
        return self._ask(tool, text, blocking=True).result()

    def _ask(self, tool: str, text: str, *, blocking: bool) -> Future[Evidence]:
        tool, text = plain(tool), plain(text)
        if self.rules < 2:
            raise UsageError(needs_rules_2("Asking a tool"))
        if self.role == "verifier":
            raise UsageError("Only a generator or a critic asks tools. Give a verifier `needs` instead.")
        if self._asker is None or tool not in self.tools:
            advice = suggest(str(tool), self.tools) if self.tools else "Add it there."
            raise UsageError(f"{tool!r:.100} is not in the policy's tools. {advice}")
        if not isinstance(text, str) or len(clean(text)) > limits.TEXT_CHARS_MAX:
            raise UsageError(f"Ask a tool with text, of at most {limits.TEXT_CHARS_MAX:,} characters.")
        return self._asker(tool, text, blocking)

    def listing(self, *, candidate: bool = True) -> dict[str, tuple[str, str]]:
        """Each path of a checkout, or of the inputs alone, with its mode and its SHA-256. No file is read."""
        self._workspace.note_read()
        inputs = self._workspace.inputs
        files = overlay(inputs, self._workspace.candidate) if candidate else inputs
        return {file.path: (file.mode, file.sha256 or "") for file in files}

    def check_citation(self, citation: Citation) -> str:
        """How the referee would rule on a citation now: "cited", or the reason that it would fall."""
        scope, quote = self._scope(), clean(citation.quote)
        if citable := scope.citables.get(citation.evidence):
            quote = snap(quote, citable.record.body.output)
        cited = bodies.Citation(citation.evidence, quote)
        return rule_on_citation(cited, scope, time.time_ns() // 1_000_000 + self._lead_ms)

    def charge(self, tokens: int, *, model: str = "") -> None:
        """Count a model's call. The sum goes into the record that results, even if that is a `failure`."""
        tokens, model = plain(tokens), plain(model)
        if type(tokens) is not int or tokens < 0 or not isinstance(model, str):
            raise UsageError(
                "charge takes a whole number of tokens, 0 or more, and the model's name as text."
            )
        self._charged.add(tokens, model)
