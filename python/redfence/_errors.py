"""The exceptions. Their details are attributes, so that they survive pickling, as in Celery."""

import re
from typing import NamedTuple


class NodeCause(NamedTuple):
    """Why one node gave no vote."""

    address: str
    kind: str
    """Such as `unreachable`, `no_answer`, `quarantined` or `misconfigured`."""
    text: str
    quarantine_left: float | None
    """For how many more seconds a quarantined node was to sit out."""


class Error(Exception):
    """The base of redfence's exceptions. Bad input is a `ValueError` instead."""

    causes: tuple[NodeCause, ...] = ()
    """The nodes that gave no vote, if the error is about nodes."""


class Timeout(Error):
    """The time ran out while the lock was busy."""

    holder: str | None = None
    """Who held it, if the nodes have said so."""


class Unavailable(Error):
    """Too few nodes answered in time."""


class Misconfigured(Error):
    """The nodes are set up in a way that waiting cannot cure, such as with another password."""


class Shutdown(Error):
    """The client has been shut down, or is draining."""


class LockLost(Error):
    """The lock ended before its release. Work that a fence let commit stands all the same."""

    reason: str = "released"
    """`expired`, `not_renewed`, `taken`, `max_hold`, `shutdown`, `released` or `forked`."""


class StaleToken(Error):
    """A fence refused the token, since a later holder has claimed the name."""

    offered: int
    """The token that was refused."""
    current: int
    """The highest token that the fence has seen."""


def build(
    name: str,
    message: str,
    causes: list[tuple[str, str, str, float | None]],
    reason: str | None,
    holder: str | None,
) -> Error:
    """Makes the exception that the native module raises."""
    error: Error = globals()[name](message)
    error.causes = tuple(
        NodeCause(address, re.sub(r"\B(?=[A-Z])", "_", kind).lower(), text, left)
        for address, kind, text, left in causes
    )
    if isinstance(error, LockLost) and reason:
        error.reason = reason
    if isinstance(error, Timeout):
        error.holder = holder
    return error
