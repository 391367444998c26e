"""What `--what-if` judges by: a whole config, or a file of policies with the agents that the log names."""

from collections.abc import Iterable

from blackboard._config.config import Config
from blackboard._config.policy_file import PolicyFile
from blackboard._records.charter import Charter, Policy
from blackboard._records.errors import ConfigError
from blackboard._replay.replay import History, Replayer
from blackboard._replay.what_if import Terms, WhatIf, what_if


def rejudge(histories: Iterable[History], other: Config | PolicyFile, replayer: Replayer) -> WhatIf:
    """`histories` come from `replayer`, which has read the whole log once they end."""
    if isinstance(other, Config):
        members = {name: each.terms for name, each in other.agents.items()}
        return what_if(histories, lambda _: Terms(members, other.policies, other.rules or 1))
    fitted: dict[tuple[str | None, str], Policy | str] = {}

    def fit(charter: Charter, name: str) -> Policy | str:
        if (key := (charter.replaces, name)) not in fitted:
            try:
                fitted[key] = other.under(charter, name)
            except ConfigError as error:
                fitted[key] = f"the agents that it opened with don't fit {error}"
        return fitted[key]

    def terms_for(history: History) -> Terms | str:
        charter, name = history.opened_with.charter, history.moments[0].record.body.policy
        if name not in other.policies:
            return f"the file has no policy {name!r}"
        policy = fit(charter, name)
        return policy if isinstance(policy, str) else Terms(charter.members, {name: policy}, other.rules or 1)

    found = what_if(histories, terms_for)
    # A policy that fitted no case may name an agent that came later. If not, it is a mistake.
    fits = {name for (_, name), policy in fitted.items() if isinstance(policy, Policy)}
    for name in other.policies:
        if name not in fits:
            other.under(replayer.membership.charter, name)
    return found
