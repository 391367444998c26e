"""Structured logs, through the standard `blackboard` logger, so that an application decides where they go.

An event's fields are attributes of its LogRecord, where structlog's ExtraAdder finds them.
"""

import functools
import logging

_logger = logging.getLogger("blackboard")


def _log(level: int, event: str, *, exc_info: bool = False, **fields: object) -> None:
    if _logger.isEnabledFor(level):
        _logger.log(level, event, exc_info=exc_info, extra=fields)


debug = functools.partial(_log, logging.DEBUG)
info = functools.partial(_log, logging.INFO)
warning = functools.partial(_log, logging.WARNING)
is_verbose = functools.partial(_logger.isEnabledFor, logging.DEBUG)

_FAILED_ATTEMPT = "The agent %s failed in case %.12s: %r"


def failed_attempt(agent: str, case: str, error: str) -> None:
    """The message has the fields too, because the standard handlers print nothing else."""
    _logger.warning(_FAILED_ATTEMPT, agent, case, error, extra={"agent": agent, "case": case, "error": error})


def is_failed_attempt(record: logging.LogRecord) -> bool:
    """For a handler whose reader also gets the case's report, which shows each failure."""
    return record.msg is _FAILED_ATTEMPT
