"""A stored ledger together with the rules' state at its end, and how that state is rebuilt.

Cases don't affect one another, so the state can do without any case until a record, a deadline or a
charter bears on it. An embedded referee starts at every run, so it leaves such cases unread.
"""

import heapq
import math
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter

from blackboard._ledger.block import Head, UncheckedEntry, open_checkpoint
from blackboard._records.bodies import Body, Erasure, chained
from blackboard._records.charter import Charter
from blackboard._records.envelope import Record, open_envelope
from blackboard._records.errors import LedgerError, Refusal, RefusedError
from blackboard._rules import CaseState, Membership, State, step
from blackboard._store.store import Store, Summary


class LedgerState:
    def __init__(self, store: Store, state: State, head: Head, unread: dict[int, Summary]) -> None:
        self.store = store
        self.state = state
        self.head = head
        self.unread = unread  # the open cases that the state lacks, by position
        self.on_read: Callable[[CaseState], None] = lambda case: None
        self._first_due_ms = _first_due_ms(unread)

    @property
    def membership(self) -> Membership:
        """The membership as of the last commit. The state's may be a block ahead."""
        assert self.head.membership is not None
        return self.head.membership

    def case(self, case: str) -> CaseState | None:
        """None unless it is open."""
        if self.unread and case not in self.state.cases:
            self._read([self.store.case_position(case)])
        return self.state.cases.get(case)

    def prepare_for(self, record: Record[Body]) -> None:
        """Read the cases that the rules need to take this record."""
        if record.case:
            self.case(record.case)
        elif self.unread and isinstance(record.body, Charter) and _takes_away(self.membership, record.body):
            self._read(list(self.unread))

    def check_erasure(self, record: Record[Body]) -> Refusal | None:
        """Say why an erasure does not fit the stored records of its case, which the rules have forgotten."""
        body = record.body
        if not isinstance(body, Erasure):
            return None
        # If it ends in the erasure's own block, the store lacks its last records, and so would the erasure.
        is_ending = not (self.store.has_ended(body.case) or self.case(body.case))
        if is_ending or body.records != chained(self.store.ids_of(body.case)):
            return Refusal("wrong-erasure", f"It does not list the records that case {body.case[:12]} has.")
        return None

    def read_due(self, now_ms: int) -> None:
        if self._first_due_ms <= (clock_ms := now_ms - self.state.idle_ms):
            due = {at: each.due_ms for at, each in self.unread.items() if each.due_ms is not None}
            self._read([at for at, due_ms in due.items() if due_ms <= clock_ms])

    def read_under_way(self) -> None:
        self._read([at for at, each in self.unread.items() if each.awaited])

    def next_due_ms(self) -> float:
        """When something falls due, by the ledger's time. Infinite if nothing will."""
        alarm = self.state.next_alarm()
        return min(alarm[0] if alarm else math.inf, self._first_due_ms + self.state.idle_ms)

    def unread_awaited(self) -> Iterator[str]:
        """The agent of each open assignment of the unread cases."""
        return (agent for each in self.unread.values() if each.awaited for agent in each.awaited.split("\n"))

    def awaits_agents(self) -> bool:
        return any(case.assigned for case in self.state.cases.values()) or any(self.unread_awaited())

    def save_summaries(self) -> None:
        """Let the next referee leave the open cases unread. The state must not be ahead of the store."""
        read = {
            self.store.case_position(case.id) or 0: Summary(
                case.opening.author, case.due_ms, "\n".join(each.agent for each in case.assigned)
            )
            for case in self.state.cases.values()
        }
        self.store.save_summaries(read, others=bool(self.unread))

    def _read(self, positions: Iterable[int | None]) -> None:
        if not (wanted := [at for at in positions if at is not None and at in self.unread]):
            return
        for case in _derive(self.store, wanted).cases.values():
            due_ms, case.due_ms = case.due_ms, None
            self.state.cases[case.id] = case
            self.state.set_alarm(case, due_ms)
            self.on_read(case)
        for at in wanted:
            del self.unread[at]
        self._first_due_ms = _first_due_ms(self.unread)


def recover(store: Store, *, lazily: bool = False) -> LedgerState:
    """Step the charters and the open cases through the rules. The rest of the ledger is never read."""
    with store.snapshot():
        summaries = store.summaries() if lazily else {}
        open_cases = store.open_cases()
        state = _derive(store, [at for at in open_cases if at not in summaries])
        head = store.head(state.membership)
        state.epoch = head.epoch
        if head.blocks:
            state.idle_ms = store.idle_at(head.tree.size)
            state.now_ms = _check_last_block(store, head)
    return LedgerState(store, state, head, {at: summaries[at] for at in open_cases if at in summaries})


def recover_case(store: Store, position: int) -> CaseState | None:
    """None if it has ended."""
    with store.snapshot():
        return next(iter(_derive(store, [position]).cases.values()), None)


def _derive(store: Store, cases: list[int]) -> State:
    state = State(epoch=1)
    for entry in heapq.merge(store.charters(), *map(store.entries_of, cases), key=attrgetter("position")):
        state.idle_ms = store.idle_at(entry.position)
        if isinstance(result := step(state, _open(store, entry), entry.time_ms), Refusal):
            raise _edited(entry.position, result.detail)
    return state


def _first_due_ms(unread: dict[int, Summary]) -> float:
    return min((each.due_ms for each in unread.values() if each.due_ms is not None), default=math.inf)


def _takes_away(before: Membership, charter: Charter) -> bool:
    """Only a charter that revokes a key, or ends a member's role, bears on the cases that are open."""
    roles = {name: member.role for name, member in charter.members.items()}
    return not before.revoked.issuperset(charter.revoked) or any(
        roles.get(name) != member.role for name, member in before.charter.members.items()
    )


def _open(store: Store, entry: UncheckedEntry) -> Record[Body]:
    try:
        record = open_envelope(entry.envelope)
    except RefusedError as error:
        raise _edited(entry.position, str(error)) from None
    if store.id_at(entry.position) != record.id:
        raise _edited(entry.position, "It is not the record that was admitted there.")
    return record


def _check_last_block(store: Store, head: Head) -> int:
    """Make sure that the tree to be extended is the one last signed. Return the last record's time."""
    last = head.tree.size - 1
    found = store.block_at(last)
    if found is None or head.membership is None:
        raise _edited(last, "Its block or its charter is missing.")
    try:
        checkpoint = open_checkpoint(
            found[1].checkpoint, head.membership.board, head.membership.referee_keys_ever
        )
    except ValueError as error:
        raise _edited(last, f"Its checkpoint is invalid: {error}.") from None
    if (checkpoint.size, checkpoint.root) != (head.tree.size, head.tree.root):
        raise _edited(last, "The tree does not match the last checkpoint.")
    return found[1].entries[-1].time_ms


def _edited(position: int, detail: str) -> LedgerError:
    return LedgerError(
        f"The stored ledger fails its check at record {position}. {detail} Restore it from a backup."
    )
