"""OpenTelemetry spans, if the application has set a tracer provider. Until then nothing of it is imported.

A case's ID gives its trace's ID, and the IDs of its own span and its rounds'. So a worker in any
process can name its parent, and no context travels in the records. Attributes hold names, numbers
and codes: never what a person, an agent or a program wrote.
"""

import copy
import hashlib
import sys
from collections import Counter, OrderedDict
from collections.abc import Awaitable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from blackboard._api.answers import Finding
from blackboard._bus.client import Client
from blackboard._bus.messages import Job
from blackboard._cases.case import CaseFile, RoundFile
from blackboard._records.bodies import Answer, Verdict
from blackboard._records.envelope import Record

from .calling import Failed, Runnable

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.trace import Link, Tracer

_CASE = "case"
_SENT_MAX = 10_000
# The spans sent lately, so that waiting for a case twice does not send them twice.
_sent: OrderedDict[tuple[str, str], None] = OrderedDict()


def traced(call: Awaitable[object], agent: Runnable, job: Job) -> Awaitable[object]:
    """An agent's call, within a span that its own spans nest under."""
    tracer = _tracer()
    return call if tracer is None else _in_span(tracer, call, agent, job)


async def emit_spans(file: CaseFile, client: Client) -> CaseFile:
    """Send the spans of a case that has come to rest, and of its rounds, with the ledger's times."""
    if (tracer := _tracer()) is None or file.verdict is None:
        return file
    times = {entry.envelope.id: entry.time_ms async for entry in client.entries(file.id)}
    verdict, decided = file.verdict, file.decision
    if decided:
        _send(tracer, file.id, "decision", times[decided.id], times[verdict.id], _outcome(verdict))
    else:
        _send_rounds(tracer, file, times)
    # Its span ends when the agents are first done with it, however long a person then takes.
    has_ended = any(each.body.outcome == "escalated" and each is not verdict for each in file.verdicts())
    if verdict.body.outcome != "revise" and not has_ended:
        tokens = sum(map(_tokens, (file.triage, *file.rounds)))
        facts = {"policy": file.opening.policy, "rounds": file.rounds_run, "tokens": tokens}
        _send(tracer, file.id, _CASE, times[file.id], times[verdict.id], facts | _outcome(verdict))
    return file


def _tracer() -> "Tracer | None":
    if "opentelemetry.trace" not in sys.modules:
        return None
    from opentelemetry import trace

    provider = trace.get_tracer_provider()
    if isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider):
        return None
    tracer = provider.get_tracer("blackboard")
    return None if isinstance(tracer, trace.NoOpTracer) else tracer


async def _in_span(tracer: "Tracer", call: Awaitable[object], agent: Runnable, job: Job) -> object:
    from opentelemetry.trace import StatusCode

    facts = {"case": job.case, "round": job.round, "sample": job.sample, "attempt": job.attempt}
    with tracer.start_as_current_span(
        f"{agent.role} {agent.name}",
        _under(tracer, job.case, _round_name(job.round)),
        attributes=_named(facts | {"agent": agent.name, "role": agent.role}),
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        value = await call
        if isinstance(value, Failed):
            span.set_status(StatusCode.ERROR)  # without the error, which is not yet redacted
        elif isinstance(value, Finding):
            span.set_attributes(_named({"outcome": value.outcome}))
        return value


def _send_rounds(tracer: "Tracer", file: CaseFile, times: dict[str, int]) -> None:
    began, tokens = times[file.id], 0
    steering = [each for round_ in file.rounds for each in round_.steering]
    # Already sent: the earlier rounds of a submitter, who waited for each, and all before a person's answer.
    first = len(file.rounds) if file.opening.brought else 1
    is_sent = bool(steering)
    if answers := [times[each.id] for each in file.triage.answers()]:
        if first == 1 and not is_sent:
            facts = {"round": 0, "tokens": _tokens(file.triage)}
            _send(tracer, file.id, _round_name(0), began, max(answers), facts)
        began = max(answers)
    verdicts: Counter[int] = Counter()  # by round
    for id_, record in file.records.items():
        body = record.body
        if record.kind == "decision":
            began, is_sent = times[id_], record is not steering[-1]
        elif isinstance(body, Answer) and body.round:
            tokens += body.usage.tokens
            began = max(began, times[id_]) if file.opening.brought and record.kind == "claim" else began
        elif isinstance(body, Verdict):
            name = _round_name(body.round)
            if retries := verdicts[body.round]:
                name += ", sent back" if body.reason == "sent-back" else f", retry {retries}"
            if body.round >= first and not is_sent:
                counts = {"round": body.round, "tokens": tokens}
                _send(tracer, file.id, name, began, times[id_], counts | _outcome(record))
            verdicts[body.round] += 1
            began, tokens = times[id_], 0


@dataclass(frozen=True)
class _FixedIds:
    case: str
    name: str

    def generate_trace_id(self) -> int:
        return int(self.case[:32], 16)

    def generate_span_id(self) -> int:
        return int.from_bytes(hashlib.sha256(f"{self.case} {self.name}".encode()).digest()[:8])

    def is_trace_id_random(self) -> bool:
        return True


def _send(
    tracer: "Tracer", case: str, name: str, began_ms: int, ended_ms: int, facts: dict[str, Any]
) -> None:
    from opentelemetry.context import Context

    if (case, name) in _sent:
        return
    _sent[case, name] = None
    if len(_sent) > _SENT_MAX:
        _sent.popitem(last=False)
    parent = _under(tracer, case, _CASE)
    # The API has no way to choose an ID. A tracer without the SDK's hook still joins the right trace.
    if hasattr(tracer, "id_generator"):
        tracer = copy.copy(tracer)
        tracer.id_generator = _FixedIds(case, name)
        parent = Context() if name == _CASE else parent
    tracer.start_span(
        name,
        parent,
        attributes=_named({"case": case} | facts),
        links=_to_caller() if name == _CASE else [],
        start_time=began_ms * 1_000_000,
    ).end(ended_ms * 1_000_000)


def _under(tracer: "Tracer", case: str, name: str) -> "Context":
    """A context in which that span, which may not have been sent yet, is the parent."""
    from opentelemetry import trace
    from opentelemetry.context import Context

    ids, sampler = _FixedIds(case, name), getattr(tracer, "sampler", None)
    trace_id = ids.generate_trace_id()
    # As the case's own span will be, so that a sampler by ratio keeps or drops a case whole.
    sampled = sampler is None or sampler.should_sample(Context(), trace_id, _CASE).decision.is_sampled()
    parent = trace.SpanContext(trace_id, ids.generate_span_id(), True, trace.TraceFlags(int(sampled)))
    return trace.set_span_in_context(trace.NonRecordingSpan(parent), Context())


def _to_caller() -> "list[Link]":
    from opentelemetry import trace

    caller = trace.get_current_span().get_span_context()
    return [trace.Link(caller)] if caller.is_valid else []


def _round_name(number: int) -> str:
    return f"round {number}" if number else "triage"


def _tokens(round_: RoundFile) -> int:
    return sum(answer.body.usage.tokens for answer in round_.answers())


def _outcome(verdict: Record[Verdict]) -> dict[str, Any]:
    return {"outcome": verdict.body.outcome, "reason": verdict.body.reason}


def _named(facts: dict[str, Any]) -> dict[str, Any]:
    return {f"blackboard.{key}": value for key, value in facts.items()}
