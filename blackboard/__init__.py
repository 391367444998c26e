"""An evidence bus for agents: an objection blocks only if it cites evidence that can be checked."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._api.answers import (
        Assertion,
        Citation,
        Critique,
        Draft,
        Finding,
        Labels,
        Lesson,
        Objection,
        Rebuttal,
        Request,
    )
    from ._api.definitions import Agent, Policy, declare
    from ._api.progress import CaseStatus, CaseSummary, Event, Waiting
    from ._api.views import (
        Entry,
        Evidence,
        Result,
        Round,
        RuledAssertion,
        RuledObjection,
        RuledRebuttal,
        Work,
    )
    from ._api.witnesses import Witness, Witnessing, WitnessStatus
    from ._board.board import Board
    from ._board.erasing import Erased
    from ._board.receipts import Proof, verify
    from ._board.replaying import Replay, Rerun, replay
    from ._board.tabulating import Tables, tables
    from ._records.errors import (
        BlackboardError,
        ConfigError,
        LedgerError,
        RefusedError,
        UnreachableError,
        UsageError,
    )
    from ._replay.what_if import Flip, WhatIf

__all__ = [
    "Agent",
    "Assertion",
    "BlackboardError",
    "Board",
    "CaseStatus",
    "CaseSummary",
    "Citation",
    "ConfigError",
    "Critique",
    "Draft",
    "Entry",
    "Erased",
    "Event",
    "Evidence",
    "Finding",
    "Flip",
    "Labels",
    "LedgerError",
    "Lesson",
    "Objection",
    "Policy",
    "Proof",
    "Rebuttal",
    "RefusedError",
    "Replay",
    "Request",
    "Rerun",
    "Result",
    "Round",
    "RuledAssertion",
    "RuledObjection",
    "RuledRebuttal",
    "Tables",
    "UnreachableError",
    "UsageError",
    "Waiting",
    "WhatIf",
    "Witness",
    "WitnessStatus",
    "Witnessing",
    "Work",
    "declare",
    "replay",
    "tables",
    "verify",
]

# Lightest first. Names load when they are used, so an agent's file does not pay for the referee.
_MODULES = (
    "_records.errors",
    "_api.answers",
    "_api.views",
    "_api.definitions",
    "_api.progress",
    "_api.witnesses",
    "_board.receipts",
    "_board.board",
    "_board.erasing",
    "_board.replaying",
    "_board.tabulating",
    "_replay.what_if",
)

if not TYPE_CHECKING:

    def __getattr__(name):
        from importlib import import_module

        for module in _MODULES if name in __all__ else ():
            if value := getattr(import_module(f"{__name__}.{module}"), name, None):
                globals()[name] = value
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __all__
