"""Reads blackboard.toml into a Config, with the address and login of the NATS server that it names.

The url is that of BLACKBOARD_URL, or else of the file, or else of a `blackboard up` that serves the
folder. With none, the board is embedded. An error repeats no value from the file, which may hold secrets.
"""

import dataclasses
import json
import os
import re
import ssl
import tomllib
import unicodedata
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct

from blackboard._api.definitions import Agent, Policy
from blackboard._api.witnesses import Witness
from blackboard._bus.nats.address import Address, Login, Subjects, nkey_public, parse_servers
from blackboard._files.trees import STATE_FOLDER
from blackboard._records.errors import ConfigError
from blackboard._records.limits import MIB
from blackboard._store.locks import WriterLock

from . import values
from .config import CONFIG_FILE, Config, Limits, check_board_name, check_members, protect_the_gate
from .keyring import read_key_file
from .values import Where
from .witnesses import check_witnesses

URL_VARIABLE = "BLACKBOARD_URL"
UP_URL_FILE = "up.url"  # in the state folder, for as long as `blackboard up` runs

_CONFIG_BYTES_MAX = 4 * MIB
_KEY_PARTS_MAX = 32
# tomllib's time and memory grow with the square of a key's parts.
_KEY_PART = r"""[ \t]*+(?:[\w-]++|"(?>(?:[^"\\\n]|\\.)*)"|'[^'\n]*+')[ \t]*+"""
_LONG_KEY = re.compile(rf"(?:^|[\[{{,])(?:{_KEY_PART}\.){{{_KEY_PARTS_MAX}}}", re.MULTILINE)
_SECTIONS = ("board", "agents", "policies", "witnesses", "nats", "limits")
_KEY_LISTS = ("root_keys", "referee_keys", "revoked")
_BOARD_KEYS = ("name", "rules", "url", "id", "witness_quorum", *_KEY_LISTS)
_AGENT_KEYS = [
    {"settings": "with"}.get(f.name, f.name) for f in dataclasses.fields(Agent) if f.name != "name"
]
_POLICY_KEYS = [f.name for f in dataclasses.fields(Policy)]


class LoginSettings(Struct, forbid_unknown_fields=True):
    creds: str | None = None
    nkey: str | None = None
    token: str | None = None
    user: str | None = None
    password: str | None = None


class NatsSettings(LoginSettings):
    """The [nats] table: how to reach and log in to an existing server."""

    ca: str | None = None
    cert: str | None = None
    key: str | None = None
    replicas: Annotated[int, Meta(ge=1, le=5)] | None = None
    ledger: LoginSettings | None = None  # the referee's login to a separate account that holds the streams


def load_config(folder: Path, *, connect: bool = True) -> Config:
    """Raises ConfigError. Without `connect` there is no address, and the files under [nats] need not exist."""
    path = folder if folder.is_file() else folder / CONFIG_FILE
    where, folder = Where(str(path)), path.parent.resolve()
    document = values.table(read_toml(path), where, _SECTIONS)
    board = values.table(document.get("board", {}), where / "board", _BOARD_KEYS)
    if "name" not in board:
        raise (where / "board" / "name").error('this key is missing. Add [board] with name = "...".')
    name = check_board_name(board["name"], where)
    agents = [
        _agent(agent, stanza, where / "agents" / agent)
        for agent, stanza in values.table(document.get("agents", {}), where / "agents").items()
    ]
    members, terms, rules = check_members(agents, _policies(document, where), board.get("rules"), where)
    nats: NatsSettings = values.struct(document.get("nats", {}), NatsSettings, where / "nats")
    url, url_where = _url(board, folder, where)
    keys = {key: values.listed_keys(board.get(key, ()), where / "board" / key) for key in _KEY_LISTS}
    witnesses = {
        witness: values.struct(stanza, Witness, where / "witnesses" / witness)
        for witness, stanza in values.table(document.get("witnesses", {}), where / "witnesses").items()
    }
    return Config(
        where=where,
        name=name,
        folder=folder,
        file=folder / path.name,
        agents=members,
        rules=rules,
        policies={
            name: protect_the_gate(policy, members.values(), folder, where / "policies" / name)
            for name, policy in terms.items()
        },
        address=address_of(url, url_where, name, nats, folder, where / "nats") if url and connect else None,
        board_id=_board_id(board.get("id"), where / "board" / "id"),
        root_keys=keys["root_keys"],
        referee_keys=keys["referee_keys"],
        revoked=frozenset(listed.key for listed in keys["revoked"]),
        limits=values.struct(document.get("limits", {}), Limits, where / "limits"),
        witnesses=check_witnesses(witnesses, board.get("witness_quorum"), where),
    )


def read_policies(path: Path) -> tuple[dict[str, Policy], object] | None:
    """The policies of a file that has no agents, and the rules that it asks for. None for a whole config."""
    where = Where(str(path))
    document = values.table(read_toml(path), where, _SECTIONS)
    board = values.table(document.get("board", {}), where / "board", _BOARD_KEYS)
    if document.get("agents") or ("name" in board and not document.get("policies")):
        return None
    return _policies(document, where), board.get("rules")


def _policies(document: dict[str, Any], where: Where) -> dict[str, Policy]:
    return {
        policy: Policy(**values.table(stanza, where / "policies" / policy, _POLICY_KEYS))
        for policy, stanza in values.table(document.get("policies", {}), where / "policies").items()
    }


def is_up(state_folder: Path) -> bool:
    """Whether `blackboard up` serves this folder. One that was killed leaves its file, but not its lock."""
    if not (state_folder / UP_URL_FILE).is_file():
        return False
    lock = WriterLock(state_folder / UP_URL_FILE)
    try:
        return not lock.try_acquire()
    finally:
        lock.release()


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(_CONFIG_BYTES_MAX + 1)
    except (FileNotFoundError, NotADirectoryError):
        raise ConfigError(
            f"There is no {path.name} in {path.parent.absolute()}. "
            "Run `blackboard init` there, or name the board's folder with -C."
        ) from None
    except OSError as error:
        raise ConfigError(f"{path}: it can't be read: {error.strerror}.") from None
    if len(data) > _CONFIG_BYTES_MAX:
        raise ConfigError(f"{path}: it is larger than {_CONFIG_BYTES_MAX // MIB} MiB. Move data into files.")
    try:
        text = data.decode(json.detect_encoding(data))
        if not _LONG_KEY.search(text):
            return tomllib.loads(text)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}: line {line} is not UTF-8. Save the file as UTF-8.") from None
    except RecursionError:
        raise ConfigError(f"{path}: it is nested too deeply.") from None
    except ValueError as error:
        raise ConfigError(f"{path}: it is not valid TOML: {error}.{_lookalike(text, str(error))}") from None
    raise ConfigError(f"{path}: a key has more than {_KEY_PARTS_MAX} dotted parts. Nest it less deeply.")


def _lookalike(text: str, problem: str) -> str:
    """Name a character that an editor hides or that looks like another. The line itself may hold a secret."""
    at = re.search(r"at line (\d+), column (\d+)", problem)
    found = text.split("\n")[int(at[1]) - 1].removesuffix("\r")[int(at[2]) - 1 :][:1] if at else ""
    if found == "\r":
        return " Save the file with LF or CRLF line ends."
    if found.isascii():
        return ""
    return f" The character there is U+{ord(found):04X} {unicodedata.name(found, '')}; retype it, or put it in quotes."


def _agent(name: str, stanza: object, where: Where) -> Agent:
    fields = values.table(stanza, where, _AGENT_KEYS)
    if "role" not in fields:
        raise (where / "role").error("this key is missing. Choose from: generator, verifier, critic.")
    return Agent(name, settings=fields.pop("with", {}), **fields)


def _url(board: dict[str, Any], folder: Path, where: Where) -> tuple[str | None, str]:
    configured = values.convert(board.get("url"), str | None, where / "board" / "url")
    if url := os.environ.get(URL_VARIABLE):
        return url, URL_VARIABLE
    if not configured and is_up(folder / STATE_FOLDER):
        running = folder / STATE_FOLDER / UP_URL_FILE
        return running.read_text().strip(), str(running)
    return configured, str(where / "board" / "url")


def _board_id(value: object, where: Where) -> str | None:
    if value is not None and not (isinstance(value, str) and re.fullmatch(r"[0-9a-f]{64}", value)):
        raise where.error("expected the whole board ID, 64 hex digits. `blackboard status` shows it.")
    return value


def address_of(
    url: str, url_where: str, board: str, nats: NatsSettings, folder: Path, where: Where
) -> Address:
    servers, url_login = parse_servers(url, url_where)
    return Address(
        servers=servers,
        subjects=Subjects(board),
        login=url_login or _login(nats, folder, where),
        ledger_login=_login(nats.ledger, folder, where / "ledger") if nats.ledger else None,
        tls=_tls(nats, folder, where),
        replicas=nats.replicas,
    )


def _login(settings: LoginSettings, folder: Path, where: Where) -> Login | None:
    ways = [key for key in ("creds", "nkey", "token", "user") if getattr(settings, key) is not None]
    if len(ways) > 1:
        raise where.error(f"it has both {ways[0]} and {ways[1]}. Keep one way to log in.")
    if (settings.user is None) != (settings.password is None):
        raise where.error("user and password go together. Add the other, or put both in BLACKBOARD_URL.")
    if settings.creds is not None:
        path = _file(settings.creds, folder, where / "creds")
        if not all(
            marker in read_key_file(path) for marker in (b"BEGIN NATS USER JWT", b"BEGIN USER NKEY SEED")
        ):
            raise (where / "creds").error("that file is not a NATS creds file.")
        return Login(creds=path)
    if settings.nkey is not None:
        words = read_key_file(_file(settings.nkey, folder, where / "nkey")).decode(errors="replace").split()
        seed = next((word for word in words if word.startswith("SU")), "")
        try:
            nkey_public(seed)
        except Exception:  # nkeys raises several kinds, some of which repeat the seed
            raise (where / "nkey").error("that file holds no user seed, which starts with SU.") from None
        return Login(nkey_seed=seed)
    return Login(token=settings.token, user=settings.user, password=settings.password) if ways else None


def _tls(nats: NatsSettings, folder: Path, where: Where) -> ssl.SSLContext | None:
    paths = {
        key: _file(name, folder, where / key) for key in ("ca", "cert", "key") if (name := getattr(nats, key))
    }
    if not paths:
        return None
    if "key" in paths and "cert" not in paths:
        raise (where / "key").error("this is the private key of a client certificate. Add cert.")
    try:
        context = ssl.create_default_context(cafile=paths.get("ca"))
        if "cert" in paths:
            context.load_cert_chain(paths["cert"], paths.get("key"), password="")
    except ssl.SSLError as error:
        raise where.error(f"ca, cert or key is not a PEM file that TLS can use ({error.reason}).") from None
    return context


def _file(name: str, folder: Path, where: Where) -> Path:
    try:
        path = folder / Path(name).expanduser()
        path.open("rb").close()
    except (OSError, ValueError, RuntimeError):  # the last for a ~USER who does not exist
        # The value is not repeated: people paste the secret itself here.
        raise where.error("expected the path of a readable file, from the board's folder.") from None
    return path
