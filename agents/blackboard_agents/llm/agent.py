"""The entry point, which gives a model the role that its agent has on the board."""

import msgspec

from blackboard import Critique, Draft, Finding, Request, Work, declare

from .._extras import how_to_install
from .settings import Settings

try:
    from .critic import review
    from .generator import write
    from .session import session
    from .verifier import classify, judge
except ModuleNotFoundError:
    raise ModuleNotFoundError(f"it needs the extra `llm`. {how_to_install('llm')}") from None


@declare(("generator", "critic", "verifier"), settings=Settings, tier="opinion")
async def llm(work: Work) -> Draft | Critique | Request | Finding:
    settings = msgspec.convert(work.settings, Settings)
    settings.check_role(work.role)
    async with session(work, settings) as model:
        if work.role == "generator":
            return await write(work, settings, model)
        if work.role == "critic":
            return await review(work, settings, model)
        return await (classify if settings.labels else judge)(work, settings, model)
