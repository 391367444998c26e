"""Templates, and the one place where others' text is made safe to show."""

import functools
import hashlib
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup
from starlette.responses import HTMLResponse

from blackboard._api.views import to_datetime
from blackboard._cases import wording
from blackboard._cases.brief import question_of
from blackboard._insight.stats import STANDINGS

from .case_view import excerpt

# Control characters, and those that reorder text or hide it.
_UNSEEN = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff"
    "\ud800-\udfff\U000e0000-\U000e007f]"
)


def page(template: str, values: Mapping[str, Any], status: int = 200) -> HTMLResponse:
    html = _environment().get_template(template).render(values).encode()
    return HTMLResponse(html, status, {"ETag": f'"{hashlib.sha256(html).hexdigest()[:32]}"'})


def visible(value: object) -> object:
    """Every value that a template prints passes through here, and then through HTML escaping."""
    if not isinstance(value, str) or isinstance(value, Markup):
        return value
    return _UNSEEN.sub(lambda match: match[0].encode("unicode_escape").decode(), value.replace("\r\n", "\n"))


def link(path: str, **query: object) -> str:
    given = urlencode({key: value for key, value in query.items() if value not in (None, "")})
    return f"{path}?{given}" if given else path


def _headline(text: str, width: int = 160) -> str:
    first, _, rest = text.strip().partition("\n")
    return f"{first[:width].rstrip()}…" if rest or len(first) > width else first


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("blackboard._web"),
        autoescape=True,
        finalize=visible,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals.update(
        wording=wording, link=link, excerpt=excerpt, question_of=question_of, STANDINGS=STANDINGS
    )
    environment.filters.update(
        short=wording.short,
        number=lambda count: f"{count:,}",
        plural=wording.plural,
        sentence=lambda text: f"{text[:1].upper()}{text[1:]}.",
        headline=_headline,
        when=lambda time_ms: f"{to_datetime(time_ms):%Y-%m-%d %H:%M}",
        duration=wording.duration,
        percent=functools.partial(wording.percent, none="\N{EN DASH}"),
    )
    return environment
