"""The `http` verifier: it posts the work to a web service as JSON, and signs the finding that comes back.

Only a 200 with a well-formed finding is evidence. Anything else is a failure, which is retried and never passes.
"""

import asyncio
import base64
import codecs
import functools
import os
import re
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Annotated, Literal
from urllib.parse import urlsplit

import msgspec

from blackboard import Finding, Work, declare

from ._extras import how_to_install
from ._json_text import parse
from ._patterns import Patterns, matches

try:
    import httpx2
except ModuleNotFoundError:
    raise ModuleNotFoundError(f"it needs the extra `http`. {how_to_install('http')}") from None

MIB = 1024 * 1024
FILES_BYTES_MAX = 64 * MIB
ANSWER_BYTES_MAX = 16 * MIB

_EXCERPT_CHARS = 500
_tls_context = functools.cache(httpx2.create_ssl_context)  # reading a bundle of certificates is slow


class Settings(msgspec.Struct):
    url: str
    token_env: str | None = None
    header: str | None = None
    files: Patterns = "*"
    inputs: Patterns | None = None

    def __post_init__(self) -> None:
        try:
            parts = urlsplit(self.url)
            sound = parts.scheme in ("http", "https") and parts.port != 0 and httpx2.URL(self.url).host
        except (ValueError, httpx2.InvalidURL):
            sound = False
        if not sound:
            raise ValueError('url is an address such as "https://checks.example.com/licences"')
        if "@" in parts.netloc:
            raise ValueError("url takes no password. Name a secret's variable in token_env")
        if self.token_env is not None and not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", self.token_env):
            raise ValueError("token_env is the name of an environment variable, not the secret itself")
        if self.header is not None and not (self.token_env and re.fullmatch(r"[A-Za-z0-9_-]+", self.header)):
            raise ValueError('header is a name such as "X-API-Key", for the secret that token_env names')


class Answer(msgspec.Struct, forbid_unknown_fields=True):
    """An unknown field is refused, since a misspelt `needs_human` would otherwise let a claim pass."""

    outcome: Literal["pass", "fail", "info", "flaky"]
    output: str | None = None
    score: float | None = None
    labels: dict[str, str | list[str]] | None = None
    as_of: Annotated[datetime, msgspec.Meta(tz=True)] | None = None
    needs_human: bool | None = None


class ServiceError(Exception):
    """The service gave no finding."""


@declare("verifier", settings=Settings)
async def http(work: Work) -> Finding:
    settings = msgspec.convert(work.settings, Settings)
    token = _token(settings)

    def hidden(text: str) -> str:
        return text.replace(token, "[redacted]") if token else text

    try:
        answer = await _post(settings, token, await asyncio.to_thread(_request, work, settings))
    except ServiceError as error:
        raise ServiceError(hidden(str(error))[:_EXCERPT_CHARS]) from None
    labels = {
        key: [value] if isinstance(value, str) else value for key, value in (answer.labels or {}).items()
    }
    return Finding(
        answer.outcome,
        hidden(answer.output or ""),
        score=answer.score,
        labels=[(hidden(key), hidden(value)) for key, values in labels.items() for value in values],
        as_of=answer.as_of,
        needs_human=bool(answer.needs_human),
    )


def _token(settings: Settings) -> str:
    if settings.token_env is None:
        return ""
    token = os.environ.get(settings.token_env, "").strip()
    if not token:
        raise ValueError("The variable that `token_env` names is not set where this agent runs. Set it.")
    if not re.fullmatch(r"[ -~]+", token):  # an HTTP library's complaint would repeat it, escaped
        raise ValueError(
            "The variable that `token_env` names holds characters that no header can. Set it again."
        )
    return token


def _request(work: Work, settings: Settings) -> bytes:
    room = FILES_BYTES_MAX

    def contents(tree: Mapping[str, bytes], paths: Iterable[str]) -> dict[str, dict[str, str]]:
        nonlocal room
        sent = {}
        for path in paths:
            content = tree[path]
            if (room := room - len(content)) < 0:
                raise ValueError(
                    f"The files to send are past {FILES_BYTES_MAX // MIB} MiB. Narrow `files` or `inputs`."
                )
            try:
                sent[path] = {"text": content.decode()}
            except UnicodeDecodeError:
                sent[path] = {"base64": base64.b64encode(content).decode()}
        return sent

    inputs = (path for path in work.inputs if settings.inputs and matches(path, settings.inputs))
    return msgspec.json.encode(
        {
            "case": work.case,
            "claim": work.claim,
            "round": work.round,
            "goal": work.goal,
            "labels": {key: work.labels.all(key) for key in work.labels},
            "statement": work.statement,
            "assertions": [{"text": each.text, "standing": each.standing} for each in work.assertions],
            "request": work.request,
            "files": contents(work.files, (path for path in work.files if matches(path, settings.files))),
            "deleted": [path for path in work.deleted if matches(path, settings.files)],
            "inputs": contents(work.inputs, inputs),
            "evidence": {
                name: {"outcome": each.outcome, "output": each.output} for name, each in work.evidence.items()
            },
        }
    )


async def _post(settings: Settings, token: str, request: bytes) -> Answer:
    # Not compressed, so that the limit on the answer holds before it is in memory.
    headers = {
        "Content-Type": "application/json",
        "Accept": "application/json",
        "Accept-Encoding": "identity",
    }
    if token:
        headers |= {settings.header: token} if settings.header else {"Authorization": f"Bearer {token}"}
    body = bytearray()
    try:
        # The agent's own `timeout` bounds the whole call. A redirect is not followed: it could take the secret along.
        async with (
            httpx2.AsyncClient(verify=await asyncio.to_thread(_tls_context), timeout=None) as client,
            client.stream("POST", settings.url, content=request, headers=headers) as response,
        ):
            async for part in response.aiter_raw():
                body += part
                if len(body) > ANSWER_BYTES_MAX:
                    raise ServiceError(
                        f"The answer is past {ANSWER_BYTES_MAX // MIB} MiB. Have the service send less."
                    )
    except httpx2.HTTPError as error:
        host = urlsplit(settings.url).netloc
        raise ServiceError(f"{host} gave no answer: {type(error).__name__}: {error}") from None
    if response.status_code != 200:
        advice = " Put the address that it leads to in `url`." if response.is_redirect else ""
        raise ServiceError(
            f"The service answered with status {response.status_code}, not 200.{advice} {body.decode(errors='replace')}"
        )
    try:
        parse(bytes(body))  # which refuses a key that is there twice
        return msgspec.json.decode(body.removeprefix(codecs.BOM_UTF8), type=Answer)
    except msgspec.DecodeError as error:
        raise ServiceError(f'The answer is no finding, such as {{"outcome": "pass"}}: {error}.') from None
    except ValueError as error:
        raise ServiceError(f"The answer {error}") from None
