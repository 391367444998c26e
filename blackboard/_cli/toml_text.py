"""Values as TOML, for the configs and stanzas that commands write. tomllib only reads."""

import json
import re
from collections.abc import Mapping


def toml_pairs(table: Mapping[str, object]) -> list[str]:
    return [f"{toml_key(key)} = {toml_value(value)}" for key, value in table.items()]


def toml_key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else toml_value(key)


def toml_value(value: object) -> str:
    if isinstance(value, Mapping):
        return f"{{ {', '.join(toml_pairs(value))} }}"
    # Unlike JSON, TOML forbids a bare DEL. And a file's name may hold bytes that are not UTF-8.
    text = json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
    return re.sub("[\ud800-\udfff]", "\ufffd", text)
