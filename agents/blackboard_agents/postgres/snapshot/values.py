"""Masks for values that are more than text. Each takes and gives the form in which PostgreSQL prints them."""

import ipaddress
import json
import re
import struct
from collections.abc import Callable, Sequence

from .permutation import COLLISION_FREE_SIZE, derive, permute, stream
from .text import mask_text

Mask = Callable[[str], str]

_JSON_STRING = re.compile(r'("(?>(?:[^"\\]++|\\.)*)")(\s*:)?')
_LEXEME = re.compile(r"'((?>(?:[^']++|'')*))'")
_ELEMENT = re.compile(r'"((?>(?:[^"\\]++|\\.)*))"|[^{},"]+', re.DOTALL)
_FIELD = re.compile(r'(?:"((?>(?:[^"]++|"")*))"|([^,")]*))[,)]')
_HSTORE_STRING = re.compile(r'"((?>(?:[^"\\]++|\\.)*))"(=>)?', re.DOTALL)
# Of [1,2] or {1:0.5,3:2}/9, but no index, and not the size.
_VECTOR_NUMBER = re.compile(r"[-+.\de]++(?=[,\]}])")
_BACKSLASHED = re.compile(r"\\(.)", re.DOTALL)


def mask_json(key: bytes, value: str, *, keep_keys: bool = False) -> str:
    """Each string gets the mask that it would get in a text column. Numbers and layout stay."""

    def replace(match: re.Match[str]) -> str:
        token, colon = match[1], match[2] or ""
        if colon and keep_keys:
            return match[0]
        masked = json.dumps(mask_text(key, json.loads(token)), ensure_ascii=token.isascii())
        # Half a surrogate pair is legal in `json`, but only as an escape.
        return masked.encode(errors="backslashreplace").decode() + colon

    return _JSON_STRING.sub(replace, value)


def mask_bytea(key: bytes, value: str) -> str:
    return r"\x" + _mask_bytes(key, bytes.fromhex(value[2:])).hex()


def mask_macaddr(key: bytes, value: str) -> str:
    return _mask_bytes(key, bytes.fromhex(value.replace(":", ""))).hex(":")


def mask_inet(key: bytes, value: str) -> str:
    """The family and the prefix length stay, and a network is still a network."""
    address = ipaddress.ip_interface(value)
    prefix_bits = address.network.prefixlen
    hosts = 1 << (address.max_prefixlen - prefix_bits)
    network, host = divmod(int(address.ip), hosts)
    context = b"inet %d/%d" % (address.version, prefix_bits)
    if host:
        host = 1 + permute(derive(key, b"%s %d" % (context, network)), host - 1, hosts - 1)
    network = permute(derive(key, context), network, 1 << prefix_bits)
    return f"{type(address.ip)(network * hosts + host)}/{prefix_bits}"


def mask_tsvector(key: bytes, value: str) -> str:
    def replace(match: re.Match[str]) -> str:
        masked = mask_text(key, match[1].replace("''", "'").replace("\\\\", "\\"))
        return "'" + masked.replace("\\", "\\\\").replace("'", "''") + "'"

    return _LEXEME.sub(replace, value)


def mask_hstore(key: bytes, value: str, *, keep_keys: bool = False) -> str:
    def replace(match: re.Match[str]) -> str:
        if match[2] and keep_keys:
            return match[0]
        return _quoted(mask_text(key, _BACKSLASHED.sub(r"\1", match[1]))) + (match[2] or "")

    return _HSTORE_STRING.sub(replace, value)


def mask_ltree(key: bytes, value: str) -> str:
    """Label by label, so that ancestors stay ancestors. Which letters a label may hold depends on the locale."""
    labels = (label if label.isascii() else label.encode().hex() for label in value.split("."))
    return ".".join(mask_text(key, label) for label in labels)


def mask_vector(key: bytes, value: str) -> str:
    """An embedding gives away its text. This gives as many other numbers, none of them 0."""
    count = len(_VECTOR_NUMBER.findall(value))
    draws = iter(struct.unpack(f"<{count}h", stream(derive(key, b"vector " + value.encode()), 2 * count)))
    return _VECTOR_NUMBER.sub(lambda _: f"{(next(draws) | 1) / 32768:.5f}", value)


def mask_array(mask: Mask, value: str) -> str:
    def replace(match: re.Match[str]) -> str:
        if match[0] == "NULL":
            return "NULL"
        return _quoted(mask(match[0] if match[1] is None else _BACKSLASHED.sub(r"\1", match[1])))

    start = value.index("{")  # after the bounds, as in [0:1]={a,b}
    return value[:start] + _ELEMENT.sub(replace, value[start:])


def mask_record(masks: Sequence[Mask | None], value: str) -> str:
    fields = []
    for mask, match in zip(masks, _FIELD.finditer(value, 1), strict=True):
        if mask is None or match[2] == "":
            fields.append(match[0][:-1])
        else:
            fields.append(_quoted(mask(match[2] or match[1].replace('""', '"').replace("\\\\", "\\"))))
    return f"({','.join(fields)})"


def _mask_bytes(key: bytes, data: bytes) -> bytes:
    if len(data) > COLLISION_FREE_SIZE.bit_length() // 8:
        return stream(derive(key, b"bytes " + data), len(data))
    key = derive(key, b"length %d" % len(data))
    return permute(key, int.from_bytes(data), 256 ** len(data)).to_bytes(len(data))


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
