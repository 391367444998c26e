"""A board's two streams: its ledger, a block a message, and its blobs, a chunk a message."""

import base64
import json
from contextlib import suppress
from typing import Any

from blackboard._bus.caller import OutageError
from blackboard._records.errors import UnreachableError

from .bus import check_jetstream
from .connection import Connection, NoResponderError

_SECONDS = 3.0

# JetStream's error codes.
_NO_MESSAGE = 10037
_NOT_ENABLED_FOR_ACCOUNT = 10039
_NAME_IN_USE = 10058
_NO_STREAM = 10059
_WRONG_LAST_SEQUENCE = 10071
_OUT_OF_SPACE = (10002, 10023, 10047)
_STORE_FAILED = 10077
_IMPOSSIBLE_CONFIG = (10052, 10065, 10074)


class StreamMissingError(OutageError):
    pass


class _ApiError(OutageError):
    def __init__(self, code: int, description: str) -> None:
        super().__init__(f"JetStream says: {description}.")
        self.code = code


class Streams:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._subjects = connection.address.subjects
        self._deleted: dict[str, dict[str, Any]] = {}  # their configs, so that they come back as they were

    @property
    def generation(self) -> int:
        return self.connection.generation

    async def ensure(self) -> None:
        """Create the streams that are not there. Existing ones are left as their owner set them."""
        subjects = self._subjects
        replicas = self.connection.address.replicas or (
            3 if self.connection.server_info.get("cluster") else 1
        )
        common = {"storage": "file", "num_replicas": replicas, "deny_delete": True, "deny_purge": True}
        for config in (
            {"name": subjects.ledger_stream, "subjects": [subjects.ledger], "discard": "new"},
            {"name": subjects.blob_stream, "subjects": [f"{subjects.blobs}.>"], "max_msgs_per_subject": 1},
        ):
            name = str(config["name"])
            try:
                await self.info(name)
            except StreamMissingError:
                try:
                    await self._api(f"STREAM.CREATE.{name}", self._deleted.get(name) or common | config)
                except _ApiError as error:
                    if error.code != _NAME_IN_USE:
                        raise

    async def delete(self) -> None:
        """Both streams, the ledger last: while that is there, a referee can tell that this has not finished."""
        for stream in (self._subjects.blob_stream, self._subjects.ledger_stream):
            with suppress(StreamMissingError):
                self._deleted[stream] = (await self.info(stream))["config"]
                await self._api(f"STREAM.DELETE.{stream}")

    async def info(self, stream: str) -> dict[str, Any]:
        return await self._api(f"STREAM.INFO.{stream}")

    async def first_sequence(self) -> int:
        return int((await self.info(self._subjects.ledger_stream))["state"]["first_seq"])

    async def chunks_held(self) -> int:
        return int((await self.info(self._subjects.blob_stream))["state"]["messages"])

    async def last(self) -> tuple[int, bytes]:
        """The ledger's last sequence number and message."""
        sequence = int((await self.info(self._subjects.ledger_stream))["state"]["last_seq"])
        return sequence, (await self.read(sequence) if sequence else None) or b""

    async def read(self, sequence: int) -> bytes | None:
        return await self._get(self._subjects.ledger_stream, {"seq": sequence})

    async def append(self, data: bytes, after: int) -> int | None:
        """Append if the last message is number `after`. Return the new one's number, or None if it is not."""
        # No Nats-Msg-Id: with one, a retry can be acknowledged though it was never stored.
        try:
            reply = await self._request(
                self._subjects.ledger, data, {"Nats-Expected-Last-Sequence": str(after)}
            )
        except _ApiError as error:
            if error.code == _WRONG_LAST_SEQUENCE:
                return None
            raise
        return int(reply.get("seq", 0))

    async def put_chunk(self, sha256: str, index: int, data: bytes) -> None:
        if not (await self._request(f"{self._subjects.blobs}.{sha256}.{index}", data)).get("seq"):
            raise OutageError("JetStream did not store a blob.")

    async def get_chunk(self, sha256: str, index: int) -> bytes | None:
        return await self._get(
            self._subjects.blob_stream, {"last_by_subj": f"{self._subjects.blobs}.{sha256}.{index}"}
        )

    async def _get(self, stream: str, query: dict[str, Any]) -> bytes | None:
        # Not a direct get, which a replica that lags may answer.
        try:
            message = (await self._api(f"STREAM.MSG.GET.{stream}", query))["message"]
        except _ApiError as error:
            if error.code == _NO_MESSAGE:
                return None
            raise
        return base64.b64decode(message.get("data", ""))

    async def _api(self, call: str, request: dict[str, Any] | None = None) -> dict[str, Any]:
        return await self._request(f"$JS.API.{call}", json.dumps(request).encode() if request else b"")

    async def _request(
        self, subject: str, data: bytes, headers: dict[str, str] | None = None
    ) -> dict[str, Any]:
        try:
            reply = json.loads(await self.connection.request(subject, data, _SECONDS, headers))
        except NoResponderError:
            check_jetstream(self.connection)
            raise OutageError(
                "JetStream does not answer: it is starting, electing a leader, or off for this account."
            ) from None
        except ValueError:
            raise OutageError("Something other than JetStream answered.") from None
        if not isinstance(reply, dict):
            raise OutageError("Something other than JetStream answered.")
        if error := reply.get("error"):
            raise self._explain(error.get("err_code", 0), error.get("description", ""))
        return reply

    def _explain(self, code: int, description: str) -> UnreachableError:
        where = f"JetStream at {self.connection.address}"
        if code == _NO_STREAM:
            return StreamMissingError(
                f"{where} holds no board {self._subjects.board!r}. Check board.name, or run `blackboard serve`."
            )
        if code == _NOT_ENABLED_FOR_ACCOUNT:
            return UnreachableError(
                f"{where} is off for this login's account. Enable it, or set nats.ledger."
            )
        full = code == _STORE_FAILED and ("maximum" in description or "no space" in description)
        # In a cluster that is still forming, "insufficient resources" also means too few peers.
        if full or (
            code in _OUT_OF_SPACE and not (code == 10023 and self.connection.server_info.get("cluster"))
        ):
            return UnreachableError(
                f"{where} is full ({description}). Give it more space, then start the referee again. "
                "Nothing that was acknowledged is lost."
            )
        if code in _IMPOSSIBLE_CONFIG:
            return UnreachableError(
                f"{where} can't make the board's streams ({description}). Check nats.replicas."
            )
        return _ApiError(code, description)
