"""The only private names that test_rules.py needs. When they move, change this file and nothing else.

Replay shows neither assignments nor the ticks that a referee would sign. It also checks signers and
duplicates before the rules do, and so would hide a gap that a live referee has.
"""

import msgspec

from blackboard import RefusedError
from blackboard._records.envelope import Envelope, open_envelope
from blackboard._records.errors import Refusal
from blackboard._rules import State, due_tick, lint_record, start_tick, step


class Referee:
    def __init__(self):
        self._state = State()

    def take(self, entry):
        """Return the assignments that a block's entry opens, and those that it closes. Raises RefusedError."""
        record, now_ms = open_envelope(msgspec.convert(entry["envelope"], Envelope)), entry["time_ms"]
        lint_record(record)
        own = None
        if record.kind == "tick" and self._state.membership:
            own = (start_tick if record.body.start else due_tick)(self._state, now_ms)
        elif record.kind not in ("charter", "verdict"):
            own = due_tick(self._state, now_ms)
        result = step(self._state, record, now_ms)
        if isinstance(result, Refusal):
            raise RefusedError(*result)
        assert own == (record.body if record.kind == "tick" else None), "a referee would sign another tick"
        return [
            sorted(f"{each.agent} {each.round}.{each.attempt}" for each in assignments)
            for assignments in (result.opened, result.closed)
        ]
