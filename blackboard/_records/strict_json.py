"""JSON that every reader, in any language, sees the same way."""

import json
from typing import Any, TypeVar

import msgspec

from .errors import limit_in_words
from .limits import INTEGER_MAX

T = TypeVar("T")


def _as_plain(value: object) -> object:
    # Libraries hand out subclasses of str, which msgspec does not take for text.
    if isinstance(value, str):
        return str.__str__(value)
    raise TypeError(f"{type(value).__name__} is no JSON type")


encode = msgspec.json.Encoder(enc_hook=_as_plain).encode


def decode(data: bytes, decoder: msgspec.json.Decoder[T]) -> T:
    """Decode `data`, or raise ValueError. Duplicate keys and integers past 2^53 are errors."""
    try:
        value = decoder.decode(data)
        # Bytes that our own encoder would have written can hold neither, so most input is parsed once.
        if encode(value) != data:
            json.loads(data, object_pairs_hook=_unique_keys, parse_int=_exact_integer)
    except RecursionError:
        raise ValueError("JSON is nested too deeply") from None
    except msgspec.DecodeError as error:
        raise ValueError(limit_in_words(str(error)[:500])) from None
    return value


def as_utf8(saved: bytes) -> bytes:
    """JSON as it was before an editor, or PowerShell's `>`, saved it. Raises ValueError."""
    return saved.decode(json.detect_encoding(saved)).encode().strip()


def _unique_keys(pairs: list[tuple[str, Any]]) -> None:
    seen = set()
    for key, _ in pairs:
        if key in seen:
            raise ValueError(f"the key {key[:100]!r} appears twice")
        seen.add(key)


def _exact_integer(digits: str) -> None:
    if len(digits) > 20 or abs(int(digits)) > INTEGER_MAX:
        raise ValueError("an integer is past 2^53")
