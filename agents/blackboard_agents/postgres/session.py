"""The connection that a migration runs on. It speaks to libpq directly, to keep time itself and to see locks.

A migration can lift statement_timeout, so the limit is kept on this side too. A query for the locks follows each
statement in one pipeline: it runs before the implicit commit, and the statement still counts as top-level.
"""

import re
import selectors
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import psycopg
from psycopg.pq import DiagnosticField, ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from blackboard import UnreachableError

from .casts import Cut, foresee, retypings
from .catalog import Connection
from .script import Statement, decode
from .syntax import after, before, keys, skip, split, starts, take_group, take_name, text

POLL_SECONDS = 0.02
GRACE_SECONDS = 0.5  # for the server's own time-out, which has the better message
NOTICES_MAX = 5
_END_SECONDS = 10
_END_SESSIONS = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE pid = ANY (%s::int[]) AND usename = session_user"""
_LOCKS = "SELECT relation, mode FROM pg_catalog.pg_locks WHERE locktype = 'relation' AND granted AND pid = %d"
# A query after one of these would bar a later SET TRANSACTION; and libpq allows no COPY in a pipeline.
_SENT_ALONE = re.compile(r"(begin|start|commit|end|rollback|abort|savepoint|release|set|reset|lock|copy) ")
_COMMITS_ITSELF = ("create index concurrently ", "create unique index concurrently ", "vacuum ")
_SERVER_TROUBLE = {"53100", "53200", "53300", "58030", "57P02", "57P03"}
_DETAILS = {
    "DETAIL": DiagnosticField.MESSAGE_DETAIL,
    "HINT": DiagnosticField.MESSAGE_HINT,
    "CONTEXT": DiagnosticField.CONTEXT,
    "SQLSTATE": DiagnosticField.SQLSTATE,
}


@dataclass
class Reply:
    error: str = ""
    sqlstate: str = ""
    tag: str = ""
    seconds: float = 0
    locks: set[tuple[int, str]] = field(default_factory=set)  # held at its end, or seen while it ran
    notices: list[str] = field(default_factory=list)
    in_transaction: bool = False  # after it
    cuts: list[Cut] = field(default_factory=list)  # its changes of type that could be examined beforehand

    def time_out(self, seconds: float) -> None:
        self.sqlstate = "57014"
        self.error = f"ERROR: cancelled after {seconds:.1f} s: it ran past the time-out\nSQLSTATE: 57014"


def locks_of(observer: Connection, pid: int) -> set[tuple[int, str]]:
    return {(relation, mode) for relation, mode in observer.execute(_LOCKS % pid)}


def end_sessions(observer: Connection, pids: list[int]) -> None:
    """Once this returns, they have rolled back, freed their locks and published their counters."""
    deadline = time.monotonic() + _END_SECONDS
    while observer.execute(_END_SESSIONS, [pids]).rowcount:
        if time.monotonic() > deadline:
            raise UnreachableError("The scratch PostgreSQL does not end the migration's sessions.")
        time.sleep(0.002)


class Session:
    """`observer` is a second connection of the same role."""

    def __init__(
        self, connection: Connection, observer: Connection, seconds: float, stop: threading.Event
    ) -> None:
        self.connection = connection
        self._observer = observer
        self._seconds_max = seconds
        self._stop = stop
        self._pid = connection.info.backend_pid
        self._reply = Reply()
        self._deadline = 0.0
        connection.execute(f"SET statement_timeout = {round(seconds * 1000)}")
        connection.add_notice_handler(self._notice)

    @property
    def in_transaction(self) -> bool:
        return self.connection.info.transaction_status != TransactionStatus.IDLE

    @property
    def standard_strings(self) -> bool:
        return self.connection.info.parameter_status("standard_conforming_strings") == "on"

    def run(self, statement: Statement) -> Reply:
        """Raises if the fault is the server's, not the statement's."""
        reply = self._reply = Reply()
        if b"\0" in statement.sql:
            return Reply("ERROR: the statement holds a NUL byte. Is the file in UTF-16? It must be UTF-8.")
        retyped = retypings(statement.sql, statement.tokens) if statement.opening.startswith("alter ") else ()
        reply.cuts = [cut for each in retyped if (cut := foresee(self.connection, each))]
        alone = _SENT_ALONE.match(statement.opening)
        started = time.monotonic()
        self._deadline = started + self._seconds_max + GRACE_SECONDS
        try:
            self._exchange(statement.sql, with_locks=not alone)
        except TimeoutError:
            reply.time_out(time.monotonic() - started)
        except psycopg.OperationalError as error:
            reply.error = reply.error or f"ERROR: {error}"
        reply.seconds = time.monotonic() - started
        self._reply = Reply()
        if reply.sqlstate in _SERVER_TROUBLE:
            raise UnreachableError(f"The scratch PostgreSQL is in trouble. {reply.error}")
        if reply.error:
            self.end()  # which raises if the whole server has gone
            return reply
        reply.in_transaction = self.in_transaction
        if alone and reply.in_transaction:
            reply.locks = locks_of(self._observer, self._pid)
        reply.locks |= self._passing_locks(statement)
        return reply

    def end(self) -> None:
        self.connection.close()
        end_sessions(self._observer, [self._pid])

    def _passing_locks(self, statement: Statement) -> set[tuple[int, str]]:
        """Those of a statement that has committed before it returns. A quick one falls between two looks."""
        tokens = before(statement.tokens, ";") if statement.opening.startswith(_COMMITS_ITSELF) else ()
        if starts(tokens, "create"):
            mode, tables = "ShareUpdateExclusiveLock", [skip(after(tokens, "on"), "only")]
        elif starts(tokens, "vacuum") and "full" in keys(tokens):
            rest = skip(take_group(tokens[1:])[1], "full", "freeze", "verbose", "analyze")
            mode, tables = "AccessExclusiveLock", split(rest, ",")
        else:
            return set()
        names = [text(statement.sql, take_name(table)[0]) for table in tables if table]
        found = self.connection.execute("SELECT to_regclass(unnest(%s::text[]))::oid", [names])
        return {(oid, mode) for (oid,) in found}

    def _exchange(self, sql: bytes, with_locks: bool) -> None:
        wire, reply = self.connection.pgconn, self._reply
        if with_locks:
            wire.enter_pipeline_mode()
        wire.send_query_params(sql, None)
        wire.set_single_row_mode()  # so that a SELECT of any size takes no memory
        if with_locks:
            wire.send_query_params((_LOCKS % self._pid).encode(), None)
            wire.pipeline_sync()
        for result in self._results():
            if result.status == ExecStatus.COPY_IN:
                wire.put_copy_end(b"a migration runner sends no data. Use INSERT")
            elif result.status == ExecStatus.COPY_OUT:
                while (size := wire.get_copy_data(1)[0]) >= 0:
                    if size == 0:
                        self._wait()
            reply.tag = decode(result.command_status or b"")
        if with_locks and not reply.error:
            for result in self._results():
                for row in range(result.ntuples):
                    reply.locks.add(
                        (int(result.get_value(row, 0) or 0), decode(result.get_value(row, 1) or b""))
                    )
            # The commit, where deferred constraints are checked.
            if not any(result.status == ExecStatus.PIPELINE_SYNC for result in self._results()):
                return
            wire.exit_pipeline_mode()

    def _results(self) -> Iterator[PGresult]:
        wire = self.connection.pgconn
        while not self._reply.error:
            while wire.flush() or wire.is_busy():
                self._wait()
            if (result := wire.get_result()) is None:
                return
            if result.status == ExecStatus.FATAL_ERROR:
                self._reply.error = _describe(result)
                self._reply.sqlstate = decode(result.error_field(DiagnosticField.SQLSTATE) or b"")
            else:
                yield result

    def _wait(self) -> None:
        if self._stop.is_set() or time.monotonic() > self._deadline:
            raise TimeoutError
        wire = self.connection.pgconn
        with selectors.DefaultSelector() as selector:
            selector.register(
                wire.socket, selectors.EVENT_READ | (selectors.EVENT_WRITE if wire.flush() else 0)
            )
            if not selector.select(POLL_SECONDS):
                # A statement that commits as it goes has let go of some locks by its end.
                self._reply.locks |= locks_of(self._observer, self._pid)
        wire.consume_input()

    def _notice(self, notice: psycopg.errors.Diagnostic) -> None:
        if len(self._reply.notices) < NOTICES_MAX:
            with suppress(UnicodeError):
                parts = filter(None, [notice.message_primary, notice.message_detail])
                self._reply.notices.append(f"{notice.severity_nonlocalized}: {'; '.join(parts)}"[:500])


def _describe(result: PGresult) -> str:
    lines = [f"ERROR: {decode(result.error_field(DiagnosticField.MESSAGE_PRIMARY) or result.error_message)}"]
    lines += [
        f"{name}: {decode(said)}" for name, code in _DETAILS.items() if (said := result.error_field(code))
    ]
    return "\n".join(lines)
