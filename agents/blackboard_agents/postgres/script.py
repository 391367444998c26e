"""Cuts SQL into tokens and statements where PostgreSQL's scanner and grammar do (scan.l and gram.y).

A semicolon ends a statement unless it is in a comment, a quotation, parentheses or a BEGIN ATOMIC body.
The server has the last word: statements go by the extended protocol, which takes only one at a time.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from mmap import mmap
from typing import Literal, NamedTuple

BOM = b"\xef\xbb\xbf"

_COPY_CHUNK_BYTES = 1024 * 1024
_ESCAPED = rb"'(?>(?:[^'\\]++|\\.|'')*)'?"
_TOKEN = rb"""(?xs)
    (?P<space>\s++|--[^\n\r]*+) | (?P<comment>/\*)
  | (?P<string>[eE]ESCAPED(?>(?:(?>(?:[ \t\f]|--[^\n\r]*+)*)[\n\r](?>(?:\s|--[^\n\r]*+)*)ESCAPED)*) | PLAIN)
  | (?P<dollar>\$(?:[A-Za-z_\x80-\xff][\w\x80-\xff]*+)?\$)
  | (?P<name>"(?>(?:[^"]++|"")*)"?) | (?P<word>[A-Za-z_\x80-\xff][\w$\x80-\xff]*+) | (?P<symbol>::|\d++|.)
""".replace(b"ESCAPED", _ESCAPED)
_SCANNERS = {
    True: re.compile(_TOKEN.replace(b"PLAIN", rb"'(?>(?:[^']++|'')*)'?")),
    False: re.compile(_TOKEN.replace(b"PLAIN", _ESCAPED)),
}
_COMMENT_EDGE = re.compile(rb"/\*|\*/")
_COPY_END = re.compile(rb"\n\\\.\r?(?:\n|\Z)")
_ROUTINE = re.compile(r"create (or replace )?(function|procedure) ")


class Token(NamedTuple):
    kind: Literal["word", "name", "string", "symbol"]
    value: str  # a word is folded to lower case; a name or string has lost its quotes
    start: int
    end: int

    @property
    def key(self) -> str:
        """What to compare with a keyword or symbol. Nothing in quotes is either."""
        return self.value if self.kind in ("word", "symbol") else ""


def scan(source: bytes | mmap, at: int = 0, standard_strings: bool = True) -> Iterator[Token]:
    while found := _SCANNERS[standard_strings].match(source, at):
        start, at, text = at, found.end(), found[0]
        match found.lastgroup:
            case "comment":
                if (end := _comment_end(source, start)) is None:
                    yield Token("symbol", "/*", start, len(source))  # left for the server to refuse
                    return
                at = end
            case "dollar":
                close = source.find(text, at)
                at = len(source) if close < 0 else close + len(text)
                yield Token("string", decode(source[found.end() : at].removesuffix(text)), start, at)
            case "string":
                yield Token("string", decode(text.lstrip(b"eE")[1:-1]).replace("''", "'"), start, at)
            case "name":
                yield Token("name", decode(text[1:-1]).replace('""', '"'), start, at)
            case "word":
                yield Token("word", decode(text.lower()), start, at)
            case "symbol":
                yield Token("symbol", decode(text), start, at)


def decode(text: bytes) -> str:
    return text.decode(errors="replace")


def _comment_end(source: bytes | mmap, start: int) -> int | None:
    depth = 0
    for edge in _COMMENT_EDGE.finditer(source, start):
        depth += 1 if edge[0] == b"/*" else -1
        if depth == 0:
            return edge.end()
    return None


@dataclass(frozen=True)
class Statement:
    sql: bytes
    line: int

    @cached_property
    def tokens(self) -> list[Token]:
        return list(scan(self.sql))

    @cached_property
    def opening(self) -> str:
        """Its first few keywords, each followed by a space."""
        return "".join(f"{token.key} " for token in islice(scan(self.sql), 5))

    @property
    def takes_copy_data(self) -> bool:
        return self.opening.startswith("copy ") and any(token.key == "stdin" for token in self.tokens)


class Script:
    """Gives up one statement at a time, since a statement can change how the next one's strings are read."""

    def __init__(self, source: bytes | mmap, line: int = 1, *, backslash_lines: bool = False) -> None:
        self._source = source
        self._backslash_lines = backslash_lines
        self._at = self._counted = 3 if source[:3] == BOM else 0
        self._line = line

    def next(self, standard_strings: bool = True) -> Statement | None:
        start, depth, atomic, opening, previous = None, 0, False, "", ""
        for count, token in enumerate(scan(self._source, self._at, standard_strings)):
            key = token.key
            if start is None:
                if key == ";":
                    continue
                start, first = token.start, count
                if key == "\\" and self._backslash_lines:
                    return self._take(start, self._line_end(start))
            if count - first < 4:
                opening += f"{key} "
            depth += (key == "(") - (key == ")")
            if depth <= 0:
                if key == ";" and not atomic:
                    return self._take(start, token.end)
                if (previous, key) == ("begin", "atomic") and _ROUTINE.match(opening):
                    atomic, key = True, ";"
                elif (previous, key) == (";", "end"):  # the END of a CASE never follows a semicolon
                    atomic = False
            previous = key
        return None if start is None else self._take(start, len(self._source))

    def copy_data(self) -> Iterator[bytes]:
        """The rows that follow COPY ... FROM stdin in a dump."""
        start = self._line_end(self._at)
        end = _COPY_END.search(self._source, start)
        if end is None:
            raise ValueError("its COPY data has no end, so the file was cut short")
        for at in range(start + 1, end.start() + 1, _COPY_CHUNK_BYTES):
            yield self._source[at : min(at + _COPY_CHUNK_BYTES, end.start() + 1)]
        self._at = end.end()

    def _line_end(self, start: int) -> int:
        end = self._source.find(b"\n", start)
        return len(self._source) if end < 0 else end

    def _take(self, start: int, end: int) -> Statement:
        for at in range(self._counted, start, _COPY_CHUNK_BYTES):
            self._line += self._source[at : min(at + _COPY_CHUNK_BYTES, start)].count(b"\n")
        self._counted, self._at = start, end
        return Statement(self._source[start:end].rstrip(), self._line)
