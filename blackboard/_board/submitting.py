"""The part of a session that takes an order to its result: it opens or continues a case, and waits for it.

The referee checks every record itself. The checks here only give a better error than it could, or refuse a case
that would wait for ever.
"""

import asyncio
import re
import secrets
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from contextvars import Context
from typing import Any

from msgspec.structs import replace

from blackboard import _log as log
from blackboard._api.answers import Labels, clean, label_pairs
from blackboard._api.progress import CaseStatus, Waiting
from blackboard._api.views import (
    Files,
    OutOfReach,
    Result,
    assertions_of,
    evidence_of,
    objections_of,
    rebuttals_of,
)
from blackboard._bus.client import Client, is_settled
from blackboard._bus.messages import CASES_PER_PAGE_MAX
from blackboard._cases.case import CaseFile
from blackboard._config.config import Config
from blackboard._config.keyring import revoked_key
from blackboard._files.blobs import Blob, BlobsAtHand, read_blob
from blackboard._files.trees import reads_disk
from blackboard._records import bodies, limits
from blackboard._records.charter import Policy, with_needs
from blackboard._records.envelope import Record, SigningKey, blobs_named, seal
from blackboard._records.errors import LedgerError, RefusedError, UsageError, key_conflict, suggest
from blackboard._records.fields import ERASED, BlobRef, Label
from blackboard._records.files import File, blobs_of
from blackboard._rules import Membership, is_same_candidate, matching_labels, matching_paths
from blackboard._store.search import CaseFilter
from blackboard._worker.calling import callers
from blackboard._worker.convert import Composer, unassigned
from blackboard._worker.tracing import emit_spans

from .citing import with_whole_ids
from .keys import check_options, while_first_candidate_stood, with_options
from .orders import Order, Trees, check_placed, read_trees
from .reading import Awaited, Reading, check_open

OnUpdate = Callable[[CaseFile, Sequence[Awaited]], None]

# A Result outlives its board, so it holds the attachments themselves.
_RESULT_ATTACHMENT_BYTES_MAX = 64 * limits.MIB
_NOT_IN_RESULT = OutOfReach(
    f"A Result holds attachments only on rules 2, and the latest {_RESULT_ATTACHMENT_BYTES_MAX // limits.MIB} MiB. "
    "`blackboard export` writes every one."
)


class Submitting(Reading):
    # What `_check_can_be_judged` last passed, by the policy's name and whether a generator is needed.
    _cleared: dict[tuple[str, bool], tuple[Membership, Config]]
    _submitter: tuple[Membership, str, SigningKey] | None = None

    async def submit(self, order: Order, trees: Trees | None = None) -> str:
        """Open a case, or bring its next candidate. Return the case's ID once that is durable."""
        if order.policy is not None and not isinstance(order.policy, str):
            raise UsageError("Give the policy by its name. Board(policies={NAME: Policy(...)}) defines one.")
        if order.rebuts and order.case is None:
            raise UsageError("A rebuttal answers an objection of an open case. Name the case.")
        if order.case is None and (words := order.words) and any(each.cites for each in words.assertions):
            raise UsageError("A new case has no evidence to cite yet. Cite it in the case's next round.")
        if order.key is not None or order.priority is not None:
            order = check_options(order)
        if order.words and not order.rebuts and order.candidate is None and order.git is None:
            if (
                order.case is not None
                and (latest := (await self.case(order.case))[0].claim)
                and latest.body.files
            ):
                raise UsageError(
                    "Words alone would take the place of this case's files. Bring the candidate with them."
                )
            order = order._replace(candidate={})  # an answer that is text alone
        if trees is None:
            given = [spec for spec in (order.inputs, order.candidate) if spec is not None]
            if order.git is not None or any(map(reads_disk, given)):
                trees = await asyncio.to_thread(read_trees, order, self.backend.config)
            else:
                trees = read_trees(order, self.backend.config)
        return await (self._open(order, trees) if order.case is None else self._continue(order, trees))

    async def settle(
        self, case: str, on_update: OnUpdate | None = None, order: Order | None = None
    ) -> CaseFile:
        """Wait until a case has ended, or waits for a person or for its submitter's next candidate.

        An `order` that is repeated by its key gets the verdict on its own candidate, and never on a later one.
        """
        client = await self.backend.reader()
        file = await emit_spans(
            await client.settled(case, on_update and self._naming_external(on_update)), client
        )
        if order and order.key is not None and file.opening.brought:
            file = while_first_candidate_stood(file)
        if file.standing is None:
            raise UsageError(
                f"Case {case[:12]} waits for its submitter's candidate. Bring it with --candidate."
            )
        return file

    async def result(self, file: CaseFile) -> Result:
        assert file.verdict is not None
        claim = file.claim
        files = claim.body.files if claim else ()
        cache = (await self.backend.reader()).cache
        with cache.in_use():
            if absent := [ref for ref in blobs_of(files) if ref.sha256 not in file.contents]:
                await cache.fetch(absent)
            contents = dict(Files(files, BlobsAtHand(file.contents, cache.source)))
            attached: dict[str, bytes] = {}
            if file.rules > 1 and (refs := _latest_attachments(file)):
                with suppress(RefusedError, LedgerError, OSError):  # a lost log must not hide the verdict
                    await cache.fetch(refs)
                    attached.update((ref.sha256, read_blob(cache.source, ref)) for ref in refs)
        judgement = file.judgement
        return Result(
            case=file.id,
            outcome=file.verdict.body.outcome,
            reason=file.verdict.body.reason,
            rounds=file.rounds_run,
            claim=claim.id if claim else None,
            statement=claim.body.statement if claim else "",
            files=contents,
            deleted=[each.path for each in files if each.mode == "deleted"],
            feedback=file.feedback,
            evidence=evidence_of(file, BlobsAtHand(attached, _NOT_IN_RESULT)),
            objections=objections_of(file),
            assertions=assertions_of(file),
            rebuttals=rebuttals_of(file),
            checks={check.verifier: check.status for check in judgement.checks} if judgement else {},
        )

    async def status_of(self, case: str) -> CaseStatus:
        file, awaited = await self.case(case)
        return CaseStatus(
            case=file.id,
            goal=file.opening.goal,
            policy=file.opening.policy,
            labels=Labels(file.labels),
            priority=file.opening.priority,
            ended=file.is_final,
            waiting=[who if isinstance(who, Waiting) else Waiting(who.agent, who.state) for who in awaited],
            result=await self.result(file) if file.standing and is_settled(file, awaited) else None,
        )

    async def carry_on(self, case: str, context: Context | None = None, *, wait: bool) -> None:
        """On an embedded board, do a case's work here if no process does. With `wait`, until there is no more."""
        if self.backend.config.address:
            return
        own = {name for name, agent in self.backend.config.agents.items() if agent.runs_here}
        async for _, _, awaited in (await self.backend.writer()).follow(case):
            states = {who.state for who in awaited if who.agent in own}
            if "no-worker" in states:
                await self.submit(Order(case=case, context=context))
            if not (wait and states):
                return

    async def _open(self, order: Order, trees: Trees) -> str:
        goal, labels = _goal(order.goal), label_pairs(order.labels)
        if trees.candidate and trees.inputs:
            check_placed(order.candidate, trees.candidate.files, trees.inputs.files)
        client = await self._writer(order, trees)
        name = await _policy_name(client, self.backend.config, order.policy)
        membership = client.trust.membership
        policy = membership.charter.policies[name]
        if trees.candidate is None and policy.generator is None:
            raise UsageError(f"The policy {name!r} has no generator. Bring a candidate (--candidate PATH).")
        self._check_can_be_judged(membership, name, policy, trees, generates=trees.candidate is None)
        _warn_of_absent_subscribers(self.backend.config, membership, policy, labels)
        if self._submitter is None or self._submitter[0] is not membership:
            self._submitter = membership, *self._member(membership, "submitter")
        _, author, key = self._submitter
        if redact := self.backend.config.redactions.get(author, ()):
            goal, labels = _goal(clean(goal, redact)), _redacted(labels, redact)
        opening = bodies.Case(
            board=membership.board,
            author=author,
            nonce=secrets.token_hex(16),
            goal=goal,
            policy=name,
            inputs=trees.manifest.ref if trees.manifest else None,
            labels=labels,
            brought=trees.candidate is not None,
            once=bool(order.once),
        )
        if order.key is not None or order.priority:
            opening = with_options(opening, order, trees)
            if earlier := await self._repeat(opening, order, trees):
                return earlier
        records: list[Record[Any]] = [seal(opening, key)]
        blobs = [trees.manifest, *trees.inputs.blobs] if trees.manifest and trees.inputs else []
        if trees.candidate is not None:
            files = _changes(trees.candidate.files, trees.inputs.files if trees.inputs else (), policy)
            file = CaseFile(records[0])
            file.rules = membership.charter.rules
            records.append(seal(self._claim(file, files, order, trees), key))
            blobs += trees.candidate.blobs
        self.backend.own(records[0].id)
        if order.context is not None:
            callers[records[0].id] = order.context
        try:
            await client.submit(records, blobs)
        except RefusedError:
            if earlier := await self._repeat(opening, order, trees):  # another process was first with the key
                return earlier
            raise
        await self._writer(order, trees)  # another process may have applied a config meanwhile
        return records[0].id

    async def _repeat(self, opening: bodies.Case, order: Order, trees: Trees) -> str | None:
        """If the opening's key has a case already, pick that up, and return its ID."""
        if opening.key_digest is None:
            return None
        client = await self.backend.reader()
        wanted = CaseFilter(label=f"{bodies.KEY_LABEL}={opening.key_digest}")
        for row in await client.page_of_cases(wanted, CASES_PER_PAGE_MAX):
            if row.outcome == ERASED:
                continue
            file, _ = await client.case(row.case)
            if (file.opening.author, file.opening.key_digest) != (opening.author, opening.key_digest):
                continue
            if file.opening.nonce != opening.nonce:
                raise RefusedError(*key_conflict(file.id))
            again = Order(case=file.id, detach=order.detach, context=order.context)
            return await self._continue(again, Trees(None, None, None, edits_own_gate=trees.edits_own_gate))
        return None

    async def _continue(self, order: Order, trees: Trees) -> str:
        file, awaited = await self.case(order.case or "")
        labels = _redacted(
            label_pairs(order.labels), self.backend.config.redactions.get(file.opening.author, ())
        )
        _check_same_terms(order, labels, trees.manifest, file)
        if order.assertions or order.rebuts:
            order = with_whole_ids(order, file)
        # Someone who only waits for a case does not take the place of whoever brought it.
        if order.context is not None and (trees.candidate or file.id not in callers):
            callers[file.id] = order.context
        reader = await self.backend.reader()
        policy = reader.trust.membership.charter.policies.get(file.opening.policy, Policy())
        claim = None
        if trees.candidate is not None:
            by_path = not isinstance(order.candidate, Mapping | None)
            inputs = await self.inputs(file) if policy.protect or policy.review or by_path else ()
            check_placed(order.candidate, trees.candidate.files, inputs)
            claim = self._claim(file, _changes(trees.candidate.files, inputs, policy), order, trees)
        elif order.rebuts:
            claim = self._same_again(file, order, trees)
        # The same command again, after a crash, finds its candidate there already.
        if claim and _is_on_record(claim, file) and all(who.state != "submitter" for who in awaited):
            claim = None
        if claim is None and all(who.state == "submitter" for who in awaited):
            return file.id
        check_open(file)
        client = await self._writer(order, trees)
        membership = await client.trust.refresh()
        policy = membership.charter.policies.get(file.opening.policy, Policy())
        self._check_can_be_judged(
            membership, file.opening.policy, policy, trees, generates=not file.opening.brought
        )
        _warn_of_absent_subscribers(self.backend.config, membership, policy, file.labels)
        if not (order.detach or trees.edits_own_gate):
            await self.backend.pick_up(file.id)
        if claim:
            _, key = self._member(membership, "submitter", file.opening.author)
            try:
                await client.submit([seal(claim, key)], trees.candidate.blobs if trees.candidate else ())
            except RefusedError as error:
                if error.reason == "unchanged":
                    return file.id
                if error.reason != "out-of-turn" or not file.opening.brought or file.standing:
                    raise
                # The referee says to wait, but on an embedded board nothing may be running.
                raise RefusedError(
                    error.reason,
                    f"The case's last candidate has no verdict yet. Run `blackboard run --case {file.id[:12]}` "
                    "first, which finishes that round, then bring this one.",
                ) from None
        return file.id

    def _claim(self, file: CaseFile, files: tuple[File, ...], order: Order, trees: Trees) -> bodies.Claim:
        opening, number = file.opening, file.verdict.body.round + 1 if file.verdict else 1
        voided = file.claim.body.attempt if file.claim and file.claim.body.round == number else 0
        fields: dict[str, Any] = {"board": opening.board, "author": opening.author, "commits": trees.commits}
        if words := order.words:
            job = unassigned(file.id, number, None)
            redact = self.backend.config.redactions.get(opening.author, ())
            composer = Composer(opening.board, opening.author, job, redact, case=file, rules=file.rules)
            fields |= composer.said(words)
        return bodies.Claim(**fields, case=file.id, round=number, attempt=voided + 1, files=files)

    def _same_again(self, file: CaseFile, order: Order, trees: Trees) -> bodies.Claim:
        """A rebuttal that comes with no candidate is for the latest."""
        if file.claim is None:
            raise UsageError("The case has no candidate yet, so there is no objection to rebut.")
        latest = file.claim.body
        claim = self._claim(file, latest.files, order, trees._replace(commits=latest.commits))
        return replace(
            claim,
            statement=claim.statement or latest.statement,
            assertions=claim.assertions or latest.assertions,
        )

    def _check_can_be_judged(
        self, membership: Membership, name: str, policy: Policy, trees: Trees, *, generates: bool
    ) -> None:
        config = self.backend.config
        if config.address:
            if config.policies.get(name, policy) != policy:
                log.warning(
                    f"The policy {name!r} differs from the board's, which is what judges. Run `blackboard apply`."
                )
            return
        # On an embedded board, an agent that does not run here would be waited for in vain.
        if trees.edits_own_gate and trees.candidate:
            if policy.triage or not matching_paths(
                (file.path for file in trees.candidate.files), policy.protect
            ):
                raise UsageError(
                    "This change edits the gate that would judge it. Use the base branch's config, with -C."
                )
            return
        cleared = self._cleared.get((name, generates))
        if cleared and cleared[0] is membership and cleared[1] is config:
            return  # the rest depends on nothing else
        generator = [policy.generator] if generates and policy.generator else []
        members = membership.charter.members
        verifiers = [*policy.triage, *policy.require, *policy.consult, *policy.on_request, *policy.tools]
        for agent in (*generator, *with_needs(verifiers, members), *policy.critics):
            if agent not in config.agents:
                raise config.where.error(
                    f"the policy {name!r} needs the agent {agent!r}, which a newer config added. Make a new Board."
                )
            if agent in config.external:
                continue
            if not config.agents[agent].runs_here:
                where = config.where / "agents" / agent
                raise where.error(
                    "it runs elsewhere, but the board has no url. Set board.url, or give it `uses`."
                )
            if self.keyring.find(members[agent].keys) is None:
                raise revoked_key(agent)
        self._cleared[name, generates] = membership, config

    def _writer(self, order: Order, trees: Trees) -> Awaitable[Client]:
        # A change to the gate itself may be what is checked out, so its config is not applied nor its code loaded.
        return self.backend.writer(to_run=not trees.edits_own_gate, to_work=not order.detach)

    def _naming_external(self, on_update: OnUpdate) -> OnUpdate:
        """To the referee, an external check is one with no worker."""
        external = self.backend.config.external
        return lambda file, awaited: on_update(
            file, [Waiting(who.agent, "external") if who.agent in external else who for who in awaited]
        )


def _is_on_record(claim: bodies.Claim, file: CaseFile) -> bool:
    if file.claim is None or not is_same_candidate(latest := file.claim.body, claim):
        return False
    return claim.assertions == latest.assertions and claim.rebuts in ((), latest.rebuts)


def _changes(candidate: Sequence[File], inputs: Sequence[File], policy: Policy) -> tuple[File, ...]:
    """A copy of the whole project may be brought: a guarded file that it leaves as it was is not touched."""
    if not (inputs and (policy.protect or policy.review)):
        return tuple(candidate)
    unchanged = [file.path for file in set(inputs).intersection(candidate)]
    left_alone = {*matching_paths(unchanged, policy.protect), *matching_paths(unchanged, policy.review)}
    return tuple(file for file in candidate if file.path not in left_alone)


def _latest_attachments(file: CaseFile) -> list[BlobRef]:
    refs, room = [], _RESULT_ATTACHMENT_BYTES_MAX
    for record in reversed(file.evidence()):
        for ref in blobs_named(record.body):
            if ref.size <= room:
                refs.append(ref)
                room -= ref.size
    return refs


async def _policy_name(client: Client, config: Config, name: str | None) -> str:
    membership = client.trust.membership if client.trust.charters else await client.trust.refresh()
    if (name or "default") not in membership.charter.policies:
        membership = await client.trust.refresh()
    policies = membership.charter.policies
    if name is None and len(policies) == 1:
        return next(iter(policies))
    if (name := name or "default") in policies:
        return name
    if name in config.policies:
        raise UsageError(f"The board has no policy {name!r}. Run `blackboard apply`.")
    advice = suggest(name, policies) if policies else "Add [policies.default]."
    raise UsageError(f"The board has no policy {name!r:.100}. {advice}")


def _warn_of_absent_subscribers(
    config: Config, membership: Membership, policy: Policy, labels: Iterable[Label]
) -> None:
    for name in () if config.address else membership.subscribers:
        configured, wanted = config.agents.get(name), membership.charter.members[name].subscribe
        # Triage may yet add the labels that it wants.
        if (
            configured
            and configured.agent.uses is None
            and (not wanted or policy.triage or matching_labels(labels, wanted))
        ):
            if membership.charter.members[name].required:
                raise (config.where / "agents" / name).error(
                    "it is required and runs elsewhere, but the board has no url. Set board.url, or give it `uses`."
                )
            log.warning(
                f"The subscriber {name!r} runs elsewhere, but the board has no url, so a round that asks it waits "
                "out its timeout. Set board.url, give it `uses`, or remove its `subscribe`."
            )


def _goal(goal: object) -> str:
    if not isinstance(goal, str) or not goal.strip():
        raise UsageError("A new case needs a goal: say, as text, what is wanted.")
    if len(text := clean(goal)) > limits.GOAL_CHARS_MAX:
        raise UsageError(
            f"A goal takes at most {limits.GOAL_CHARS_MAX:,} characters. Give long text as an input."
        )
    return text


def _redacted(labels: Iterable[Label], redact: Sequence[re.Pattern[str]]) -> tuple[Label, ...]:
    return label_pairs([(clean(key, redact), clean(value, redact)) for key, value in labels])


def _check_same_terms(order: Order, labels: Iterable[Label], manifest: Blob | None, file: CaseFile) -> None:
    opening = file.opening
    differs = {
        "policy": order.policy not in (None, opening.policy),
        "labels": not set(labels) <= set(opening.labels),
        "base commit" if order.git else "inputs": (manifest or order.git)
        and (manifest and manifest.ref) != opening.inputs,
        "number of rounds": order.once and not opening.once,
        "priority": order.priority is not None and order.priority != opening.priority,
    }
    for what, different in differs.items():
        if different:
            raise UsageError(
                f"A case keeps the {what} that it opened with. Leave that out, or open a new case."
            )
