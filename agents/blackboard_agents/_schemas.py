"""A JSON Schema and the files that it refers to, read from the board's folder and nowhere else."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin

from ._extras import how_to_install
from ._json_text import parse

try:
    from jsonschema import Draft202012Validator, FormatChecker, SchemaError, ValidationError
    from jsonschema.validators import validator_for
    from referencing import Registry, Resource
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import specification_with
except ModuleNotFoundError:
    raise ModuleNotFoundError(f"it needs the extra `json-schema`. {how_to_install('json-schema')}") from None

_SCHEMA_BYTES_MAX = 64 * 1024 * 1024


class BadSchemaError(Exception):
    """The board's fault, never the candidate's."""


class _Formats(FormatChecker):
    def __init__(self, known: FormatChecker) -> None:
        self.checkers = {**Draft202012Validator.FORMAT_CHECKER.checkers, **known.checkers}
        self.unknown: set[str] = set()

    def check(self, instance: object, format: str) -> None:
        if format not in self.checkers:
            self.unknown.add(format)
        super().check(instance, format)


class Schema:
    def __init__(self, folder: Path, name: str, *, formats: bool) -> None:
        self.sources: dict[Path, bytes] = {}
        self._path = (folder / name).resolve()
        self._folders = (folder.resolve(), self._path.parent)
        self._resources: dict[Path, Resource[Any]] = {}
        self._draft: Any = Draft202012Validator
        root = self._read(self._path)
        self._draft = validator_for(root.contents, default=self._draft)
        self._uri = urldefrag(urljoin(self._path.as_uri(), root.id() or "")).url
        self._formats = _Formats(self._draft.FORMAT_CHECKER)
        # Without a registry of ours, the library would fetch a remote $ref.
        registry = Registry(retrieve=self._retrieve).with_resource(self._uri, root)  # type: ignore[call-arg]
        self._validator = self._draft(
            {"$ref": self._uri}, registry=registry, format_checker=self._formats if formats else None
        )

    @property
    def unknown_formats(self) -> list[str]:
        return sorted(self._formats.unknown)

    @property
    def sha256(self) -> str:
        """Of the files that were read, one after the other. For a schema in one file, that file's."""
        return hashlib.sha256(b"".join(self.sources.values())).hexdigest()

    def errors(self, instance: object) -> Iterator[ValidationError]:
        try:
            yield from self._validator.iter_errors(instance)
        except Unresolvable as error:
            cause: BaseException | None = error
            while cause and not isinstance(cause, BadSchemaError):
                cause = cause.__cause__
            raise cause or BadSchemaError(
                f"The schema's $ref {error.ref!r} leads nowhere. Mend it."
            ) from None

    def _retrieve(self, uri: str) -> Resource[Any]:
        # What lies beside the schema's $id is looked for beside its file.
        beside = urljoin(self._uri, ".")
        local = urljoin(self._path.as_uri(), uri.removeprefix(beside))
        path = Path(unquote(local.removeprefix("file://"))).resolve()
        if not local.startswith("file:///") or not any(map(path.is_relative_to, self._folders)):
            raise BadSchemaError(
                f"The schema's $ref {uri!r} is outside the board's folder, and nothing is fetched. "
                "Put a copy beside the schema, and refer to that."
            )
        return self._resources.get(path) or self._read(path)

    def _read(self, path: Path) -> Resource[Any]:
        try:
            if path.stat().st_size > _SCHEMA_BYTES_MAX:
                raise BadSchemaError(
                    f"The schema {path.name} is larger than {_SCHEMA_BYTES_MAX >> 20} MiB. Split it, with $ref."
                )
            data = self.sources[path] = path.read_bytes()
            # Only we read the schema, so it may be in any encoding that its editor chose.
            contents = parse(data.decode(json.detect_encoding(data)).encode())
            draft = self._draft_of(contents)
            draft.check_schema(contents)
        except OSError as error:
            raise BadSchemaError(
                f"Can't read the schema {path.name}: {error.strerror}. Its path starts at the board's folder."
            ) from None
        except UnicodeError:
            raise BadSchemaError(f"The schema {path.name} is not Unicode. Save it as UTF-8.") from None
        except ValueError as error:
            raise BadSchemaError(f"The schema {path.name} {error}") from None
        except SchemaError as error:
            raise BadSchemaError(f"{path.name} is no schema: {error.json_path}: {error.message}") from None
        self._resources[path] = specification_with(draft.META_SCHEMA["$schema"]).create_resource(contents)
        return self._resources[path]

    def _draft_of(self, contents: object) -> Any:
        if not isinstance(contents, dict) or not isinstance(contents.get("$schema"), str):
            return self._draft
        unknown: Any = None
        if draft := validator_for(contents, default=unknown):
            return draft
        raise ValueError(
            f"names an unknown draft, {contents['$schema']!r}. Use one such as "
            "https://json-schema.org/draft/2020-12/schema or http://json-schema.org/draft-07/schema#."
        )
