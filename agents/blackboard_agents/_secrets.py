"""Finds the secrets in variables that a program was given, and blanks them in what it says.

Only erasing a whole case takes text off the ledger, so this happens before signing, and before any text is cut short.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from urllib.parse import quote, unquote

SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSW|PASS$|_PWD$", re.IGNORECASE)

# A shorter value, such as the "true" of CI=true, would blank words all over the output.
_VALUE_CHARS_MIN = 8
_PASSWORD_CHARS_MIN = 4
_PASSWORDS = (
    r"://[^\s:/@]*:(\S+?)@(?![^\s/,]*@)",  # in a URL
    r"://([^\s:/@]{16,})@",  # a token in the place of its user
    r"^[^\s:/@]+:(?!//)(\S+)@\w*[(/]",  # user:password@tcp(host), as Go's MySQL driver has it
    r"""(?i)(?:password|passwd|pwd|secret|token|key)["']?\s*[=:]\s*(?:'([^']+)'|"([^"]+)"|\{([^}]+)\}|([^\s;&,]+))""",
)


def _passwords_in(value: str) -> Iterator[str]:
    for pattern in _PASSWORDS:
        for match in re.finditer(pattern, value):
            yield from {match[match.lastindex or 0], unquote(match[match.lastindex or 0])}


class Secrets:
    def __init__(self, variables: Mapping[str, str]) -> None:
        found = set()
        self.sure: dict[str, str] = {}
        """Those that would not be in a file by chance, each with its variable. A password may be a plain word."""
        for name, value in variables.items():
            passwords = [*_passwords_in(value), *([value] if SECRET_NAME.search(name) else [])]
            self.sure |= {
                each: name
                for each in passwords
                if len(each) >= _VALUE_CHARS_MIN and (each == value or not each.isalpha())
            }
            found |= {each for each in passwords if len(each) >= _PASSWORD_CHARS_MIN}
            found |= {
                each for each in (value, *map(str.strip, value.splitlines())) if len(each) >= _VALUE_CHARS_MIN
            }
        spellings = {spelling for each in found for spelling in _spellings(each)}
        # The longest first, so that a value goes whole, and not only the password in it.
        self._pattern = re.compile(b"|".join(map(re.escape, sorted(spellings, key=len, reverse=True))))

    def blank(self, text: bytes) -> bytes:
        return self._pattern.sub(b"[redacted]", text) if self._pattern.pattern else text

    def blank_text(self, text: str) -> str:
        return self.blank(text.encode(errors="backslashreplace")).decode(errors="replace")


def _spellings(secret: str) -> Iterator[bytes]:
    """As it is, and as it stands in a URL, in JSON and in a Python traceback."""
    raw = os.fsencode(secret)
    yield raw
    for spelling in (quote(raw, safe=""), json.dumps(secret)[1:-1], repr(secret)[1:-1]):
        yield spelling.encode()
