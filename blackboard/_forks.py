"""What a forked child must not keep: its parent's locks and sockets, which would outlive a parent that is killed."""

import functools
import os

_private: set[int] = set()


def keep_from_forks(descriptor: int) -> None:
    """Forked children lose this descriptor. Call `forget` before closing it."""
    _watch()
    _private.add(descriptor)


def forget(descriptor: int) -> None:
    _private.discard(descriptor)


@functools.cache
def _watch() -> None:
    os.register_at_fork(after_in_child=_let_go)


def _let_go() -> None:
    # Replaced, not closed: the child's copy of the owner may close that number later.
    with open(os.devnull, "rb") as nothing:  # noqa: PTH123
        while _private:
            os.dup2(nothing.fileno(), _private.pop(), inheritable=False)
