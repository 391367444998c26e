"""The private keys at hand: PKCS #8 files in .blackboard/keys, and one from the environment.

A key file appears whole or not at all, and is never overwritten or deleted. So processes may race to
make the same member's key, and all of them end up with the winner's.
"""

import base64
import json
import os
import re
import shlex
import tempfile
from collections.abc import Iterable
from pathlib import Path

from blackboard._bus.nats.address import safe_token
from blackboard._files.blobs import sync
from blackboard._records.envelope import SigningKey
from blackboard._records.errors import ConfigError, unusable_disk
from blackboard._records.limits import KIB

KEY_VARIABLE = "BLACKBOARD_KEY"
_KEY_FILE_BYTES_MAX = 64 * KIB


class Keyring:
    """With no folder, keys live in memory. A rotated key stays, as NAME.1.pem: it may have to sign its successor in."""

    def __init__(self, state_folder: Path | None) -> None:
        self._folder = state_folder / "keys" if state_folder else None
        self._in_memory: dict[str, SigningKey] = {}
        self._by_public: dict[str, SigningKey] = {}
        text = os.environ.get(KEY_VARIABLE) if state_folder else None
        self.from_environment = _parse(text, KEY_VARIABLE) if text else None

    def get(self, name: str) -> SigningKey | None:
        if self._folder is None:
            return self._in_memory.get(name)
        return _read(self.path_of(name))

    def ensure(self, name: str) -> SigningKey:
        if key := self.get(name):
            return key
        key = SigningKey.generate()
        if self._folder is None:
            return self._in_memory.setdefault(name, key)
        self._write(path := self.path_of(name), key)
        if stored := self.get(name):  # another process may have been first
            return stored
        raise ConfigError(
            f"The key {path} can neither be read nor made: it is a link to nothing, or {path.parent} is no "
            "folder. Restore the key, or remove what is in its way."
        )

    def rotate(self, name: str) -> SigningKey:
        path = self.path_of(name)
        number = 1
        while (older := path.with_suffix(f".{number}.pem")).exists():
            number += 1
        if path.exists():
            path.rename(older)
        return self.ensure(name)

    def find(self, public_keys: Iterable[str]) -> SigningKey | None:
        """The key from the environment if it is one of these, or else the first that is at hand."""
        wanted = list(public_keys)
        if self.from_environment and self.from_environment.public in wanted:
            return self.from_environment
        if self._by_public.keys().isdisjoint(wanted):
            self._by_public = {key.public: key for key in self.all()}
        return next(filter(None, map(self._by_public.get, wanted)), None)

    def all(self) -> list[SigningKey]:
        """Those that were rotated out come last."""
        if self._folder is None:
            return list(self._in_memory.values())
        paths = sorted(self._folder.glob("*.pem"), key=lambda path: ("." in path.stem, path))
        return [key for path in paths if (key := _read(path))]

    def path_of(self, name: str) -> Path:
        assert self._folder is not None
        return self._folder / f"{safe_token(name)}.pem"

    def _write(self, path: Path, key: SigningKey) -> None:
        from cryptography.hazmat.primitives import serialization as formats
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

        private = Ed25519PrivateKey.from_private_bytes(key.seed)
        pem = private.private_bytes(formats.Encoding.PEM, formats.PrivateFormat.PKCS8, formats.NoEncryption())
        try:
            prepare_state_folder(path.parents[1])
            path.parent.mkdir(mode=0o700, exist_ok=True)
            # Linked into place whole and synced: a crash must not leave half a key, or lose one that has signed.
            with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".new") as fresh:
                fresh.write(pem)
                fresh.flush()
                os.fsync(fresh.fileno())
                os.link(fresh.name, path)
            sync(path.parent)
        except FileExistsError:
            pass
        except OSError as error:
            raise unusable_disk(path, error) from None


def revoked_key(name: str) -> ConfigError:
    return ConfigError(
        f"The key of {name!r} is revoked, which is permanent. "
        f"Make another with `blackboard key new {shlex.quote(name)} --rotate`."
    )


def prepare_state_folder(folder: Path) -> None:
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        ignore = folder / ".gitignore"
        if not ignore.exists() or not ignore.stat().st_size:
            ignore.write_text("*\n")
    except OSError as error:
        raise unusable_disk(folder, error) from None


def read_key_file(path: Path) -> bytes:
    """Raises ConfigError, or OSError."""
    with path.open("rb") as file:
        data = file.read(_KEY_FILE_BYTES_MAX + 1)
    if len(data) > _KEY_FILE_BYTES_MAX:
        raise ConfigError(
            f"{path} is larger than {_KEY_FILE_BYTES_MAX // KIB} KiB, so it is no key. Put the right file there."
        )
    return data


def _read(path: Path) -> SigningKey | None:
    try:
        data = read_key_file(path)
        return _parse(data.decode(json.detect_encoding(data), errors="replace"), str(path))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise ConfigError(f"Can't read the key {path}: {error.strerror}.") from None


def _parse(text: str, source: str) -> SigningKey:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.serialization import load_der_private_key

    # A CI system's secret store may have turned the line ends into spaces or into \n.
    body = re.sub(r"-----[A-Z ]+-----|\\[nr]|\s", "", text)
    try:
        key = load_der_private_key(base64.b64decode(body, validate=True), password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise ConfigError(
            f"{source} does not hold an Ed25519 private key. It takes the text of a .pem file from "
            "`blackboard key new`. If that is damaged, restore it from a backup."
        )
    return SigningKey(key.private_bytes_raw())
