"""A client for each provider. None retries by itself, so that every provider gets the same back-off."""

import os
import re
from typing import Any

import httpx2
from pydantic_ai.models import Model

from .._extras import how_to_install
from .settings import Settings

_KEY_VARIABLES = {
    "openai": ("OPENAI_API_KEY",),
    "anthropic": ("ANTHROPIC_API_KEY",),
    "gemini": ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
}
# Given no key at all, an SDK would take the one in the environment.
_NO_KEY = "no-key"
_OPENAIS_OWN = re.compile(r"gpt-\d|o\d")
# Compatible servers have their own words for how a reply ended.
_ENDINGS = {
    **dict.fromkeys(("stop", "eos", "eos_token", "end_turn", "stop_sequence"), "stop"),
    **dict.fromkeys(("length", "max_tokens", "model_length"), "length"),
}
# The library would cut `<think>` out of a JSON string too, so it gets tags that no JSON can hold.
_NO_THINKING_TAGS = ("\0<think>", "\0</think>")
_CLOUD_SCOPE = "https://www.googleapis.com/auth/cloud-platform"


def api_key(settings: Settings) -> str | None:
    """A provider's usual variable is for that provider: a `base_url` gets a key only if one is named."""
    if settings.api_key_env:
        names: tuple[str, ...] = (settings.api_key_env,)
        missing = "The variable that `api_key_env` names"
    elif settings.base_url or settings.provider == "vertex":
        return None
    else:
        names = _KEY_VARIABLES[settings.provider]
        missing = " or ".join(names)
    key = next(filter(None, (os.environ.get(name, "").strip() for name in names)), None)
    if key is None:
        raise ValueError(
            f"{missing} is not set where this agent runs. Set it to the key for {settings.model}."
        )
    if not re.fullmatch(r"[!-~]+", key):  # an HTTP library's complaint would repeat it, escaped
        raise ValueError(f"{missing} holds white space or other characters that no key has. Set it again.")
    return key


def withhold_accounts_headers(request: httpx2.Request, key: str | None) -> None:
    """The SDKs add these from the environment. Like the usual key, they are not for a `base_url`."""
    custom = "\n".join(os.environ.get(f"{sdk}_CUSTOM_HEADERS", "") for sdk in ("OPENAI", "ANTHROPIC"))
    names = {line.partition(":")[0].strip().lower() for line in custom.split("\n")}
    ours = {"authorization": f"Bearer {key or _NO_KEY}", "x-api-key": key or _NO_KEY}
    for name in {*names, "openai-organization", "openai-project"}.intersection(request.headers):
        del request.headers[name]
        if name in ours:
            request.headers[name] = ours[name]


def connect(settings: Settings, key: str | None, http: httpx2.AsyncClient) -> Model:
    """This blocks: an SDK takes seconds to import, so only the one in use is."""
    build = {"openai": _openai, "anthropic": _anthropic, "gemini": _gemini, "vertex": _vertex}
    try:
        return build[settings.provider](settings, key or _NO_KEY, http)
    except ImportError:
        raise ModuleNotFoundError(
            f"{settings.model} needs the extra `llm`. {how_to_install('llm')}"
        ) from None


def _openai(settings: Settings, key: str, http: httpx2.AsyncClient) -> Model:
    from openai import AsyncOpenAI
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.profiles.openai import OpenAIModelProfile
    from pydantic_ai.providers.openai import OpenAIProvider

    class CompatibleModel(OpenAIChatModel):
        def validate_completion(self, response: Any) -> Any:
            for choice in response.choices or ():
                choice.finish_reason = _ENDINGS.get(str(choice.finish_reason).lower(), choice.finish_reason)
            return super().validate_completion(response)

    client = AsyncOpenAI(api_key=key, base_url=settings.base_url, http_client=http, max_retries=0)
    # OpenAI's newer models refuse `max_tokens`, and some other servers know nothing else.
    openais_own = not settings.base_url or bool(_OPENAIS_OWN.match(settings.model_name))
    profile = OpenAIModelProfile(
        openai_chat_supports_max_completion_tokens=openais_own, thinking_tags=_NO_THINKING_TAGS
    )
    return CompatibleModel(
        settings.model_name, provider=OpenAIProvider(openai_client=client), profile=profile
    )


def _anthropic(settings: Settings, key: str, http: httpx2.AsyncClient) -> Model:
    from anthropic import AsyncAnthropic
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    client = AsyncAnthropic(api_key=key, base_url=settings.base_url, http_client=http, max_retries=0)
    return AnthropicModel(settings.model_name, provider=AnthropicProvider(anthropic_client=client))


def _gemini(settings: Settings, key: str, http: httpx2.AsyncClient) -> Model:
    from pydantic_ai.models.google import GoogleModel
    from pydantic_ai.providers.google import GoogleProvider

    provider = GoogleProvider(api_key=key, base_url=settings.base_url, http_client=http)
    return GoogleModel(settings.model_name, provider=provider)


def _vertex(settings: Settings, key: str, http: httpx2.AsyncClient) -> Model:
    import google.auth
    from google.auth.exceptions import DefaultCredentialsError
    from pydantic_ai.models.google import GoogleModel
    from pydantic_ai.providers.google_cloud import GoogleCloudProvider

    try:
        credentials, _ = google.auth.default(scopes=[_CLOUD_SCOPE])
    except DefaultCredentialsError:
        raise ValueError(
            "Vertex needs Application Default Credentials, and none could be read. Run `gcloud auth "
            "application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS to a credentials file."
        ) from None
    provider = GoogleCloudProvider(
        credentials=credentials,
        project=settings.project,
        location=settings.region,
        base_url=settings.base_url,
        http_client=http,
    )
    return GoogleModel(settings.model_name, provider=provider)
