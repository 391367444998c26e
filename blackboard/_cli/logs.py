"""Logs on stderr: lines for people, or JSON."""

import functools
import logging
import sys
from collections.abc import Callable
from typing import Any

from blackboard._log import is_failed_attempt

from .terminal import printable

_OWN_ATTRIBUTES = frozenset([*vars(logging.makeLogRecord({})), "message", "asctime"])


class _Handler(logging.Handler):
    """It calls structlog's processors itself, since ProcessorFormatter would take a fifth of a worker's time."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def emit(self, record: logging.LogRecord) -> None:
        fields = {key: value for key, value in vars(record).items() if key not in _OWN_ATTRIBUTES}
        event: Any = {"event": record.getMessage(), "level": record.levelname.lower(), **fields}
        if is_failed_attempt(record):
            # Only a service logs it. Any other command shows the failure in its report.
            if not logging.getLogger(record.name).isEnabledFor(logging.INFO):
                return
            event |= {"event": "An agent failed.", "level": "info"}
        if record.exc_info:
            event["exc_info"] = record.exc_info
        for processor in _processors(self._as_json):
            event = processor(None, "", event)
        try:
            sys.stderr.write(f"{event}\n")
            sys.stderr.flush()
        except OSError:
            self.handleError(record)


def show_logs(level: str, *, as_json: bool = False) -> None:
    logger = logging.getLogger("blackboard")
    logger.setLevel(level.upper())
    logger.handlers, logger.propagate = [_Handler(as_json)], False


@functools.cache
def _processors(as_json: bool) -> list[Callable[[Any, str, Any], Any]]:
    import structlog  # it imports Rich, which a command that logs nothing should not pay for

    def for_people(logger: Any, method: str, fields: Any) -> Any:
        return {key: _readable(key, value) for key, value in fields.items() if value is not None}

    console = structlog.dev.ConsoleRenderer(
        colors=sys.stderr.isatty(),
        sort_keys=False,
        pad_event_to=0,
        exception_formatter=structlog.dev.plain_traceback,
    )
    return [
        structlog.processors.TimeStamper(fmt="iso" if as_json else "%H:%M:%S", utc=as_json),
        structlog.processors.format_exc_info,
        *([structlog.processors.JSONRenderer()] if as_json else [for_people, console]),
    ]


def _readable(key: str, value: object) -> object:
    if not isinstance(value, str) or key == "exception":
        return value
    return value[:12] if key in ("case", "record") else printable(value)
