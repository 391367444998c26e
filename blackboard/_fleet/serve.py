"""`blackboard serve`: a fleet's referee or, with no url, whatever an embedded board has left open."""

import asyncio
import itertools
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from pathlib import Path

from blackboard import _log as log
from blackboard._board.embedded import LEDGER_FILE, MOVED_NOTE, EmbeddedBackend
from blackboard._board.hosting import moved_to
from blackboard._board.remote import ledger_connection
from blackboard._board.witnessing import keep_witnessed
from blackboard._bus.caller import OutageError
from blackboard._bus.client import check_board_id
from blackboard._bus.nats.address import Address
from blackboard._bus.nats.bus import NatsBus, check_jetstream
from blackboard._bus.nats.jetstream import Streams
from blackboard._config.charters import charter_to_start_with
from blackboard._config.config import Config
from blackboard._config.keyring import Keyring, prepare_state_folder
from blackboard._records.charter import Charter
from blackboard._records.envelope import Record
from blackboard._records.errors import ConfigError
from blackboard._records.fields import REFEREE
from blackboard._referee.replication.failover import StandbyReferee
from blackboard._rules import Membership
from blackboard._store.locks import WriterLock
from blackboard._store.store import Store
from blackboard._tasks import first_to_end

from .monitor import monitoring, of_referee
from .nats_server import server_checks

_POLL_SECONDS = 0.2


async def serve(config: Config, listen: str | None, force_restore: bool = False) -> None:
    """Run until cancelled."""
    if config.address is None:
        if force_restore:
            raise ConfigError("--force-restore is for a fleet. Set board.url or BLACKBOARD_URL.")
        return await _serve_embedded(config, listen)
    async with standby_for(config, config.address) as standby:
        standby.force_restore = force_restore
        return await run_referee(standby, listen)


async def run_referee(standby: StandbyReferee, listen: str | None) -> None:
    def is_ready() -> bool:
        connected = standby.bus.connection.is_up and standby.streams.connection.is_up
        return connected and (standby.referee is not None or standby.standing_by)

    async with monitoring(listen, is_ready, lambda: of_referee(standby.referee)):
        await first_to_end(standby.run(), _warn_of_server_checks(standby))


@asynccontextmanager
async def standby_for(
    config: Config, address: Address, home: str | None = None
) -> AsyncIterator[StandbyReferee]:
    """A referee that is connected and holds its replica, but has not begun.

    The ledger gets a note of where it has moved to: `home`, or else the address.
    """
    assert config.state_folder is not None
    keyring = Keyring(config.state_folder)
    key = keyring.from_environment or keyring.ensure(REFEREE)
    async with AsyncExitStack() as stack:
        bus, ledger = NatsBus(address, key, "the referee"), ledger_connection(address, key)
        for connection in (bus.connection, ledger):
            stack.push_async_callback(connection.close)
            await connection.open()
        check_jetstream(ledger)
        store = await _claim_replica(config.state_folder, stack)
        moving, charter_at = store.size() > 0 and not store.note(MOVED_NOTE), store.latest_charter()

        def mark_moved() -> None:
            store.set_note(MOVED_NOTE, home or str(address))

        if not store.size():
            mark_moved()

        def opening_charter(membership: Membership | None, stream_is_empty: bool) -> Record[Charter] | None:
            if membership:
                check_board_id(membership.board, config.board_id)
            elif config.board_id:
                raise OutageError(
                    f"It does not hold the pinned board, {config.board_id}, and nor does this folder."
                )
            # Not when a stream is lost later: a newer config may have been applied by then.
            first = moving and stream_is_empty and store.latest_charter() == charter_at
            return charter_to_start_with(config, keyring, membership, first)

        yield StandbyReferee(
            store,
            bus,
            Streams(ledger),
            config.board_id,
            keyring.find,
            config.limits,
            opening_charter,
            mark_moved,
            config.witnesses,
        )


async def _claim_replica(folder: Path, stack: AsyncExitStack) -> Store:
    """The folder's ledger or, while another referee of the fleet holds that, a further replica beside it."""
    prepare_state_folder(folder)
    said = False
    for number in itertools.count(1):
        path = folder / (LEDGER_FILE if number == 1 else f"replica-{number}.db")
        lock = WriterLock(path)
        while not (acquired := lock.try_acquire()) and moved_to(path) == "":
            if not said:
                log.warning("Another process is writing to this board. Waiting for its turn to end.")
            said = True
            await asyncio.sleep(_POLL_SECONDS)
        if acquired:
            break
    stack.callback(lock.release)
    return stack.enter_context(closing(Store.for_writing(path)))


async def _warn_of_server_checks(standby: StandbyReferee) -> None:
    while not (standby.referee or standby.standing_by):
        await asyncio.sleep(_POLL_SECONDS)
    for warning in await server_checks(standby.streams):
        log.warning(warning)
    await asyncio.Future()


async def _serve_embedded(config: Config, listen: str | None) -> None:
    """It steps down while there is no work, so that `up` or a fleet's referee can have the board."""
    backend = EmbeddedBackend(config, Keyring(config.state_folder), None)
    try:
        async with monitoring(listen, lambda: True, lambda: of_referee(backend.referee)):
            client = await backend.writer(to_run=True)
            log.info("Serving an embedded board: cases that are left open are picked up here.")
            await first_to_end(_pick_up_cases(backend), keep_witnessed(client))
    finally:
        await backend.close()


async def _pick_up_cases(backend: EmbeddedBackend) -> None:
    while True:
        client = await backend.writer(to_run=True)
        await backend.pick_up(None)
        if any(agent.queued or agent.running for agent in (await client.status()).agents):
            await asyncio.sleep(_POLL_SECONDS)
            continue
        await backend.step_down()
        while not backend.awaits_agents():
            await asyncio.sleep(_POLL_SECONDS)
