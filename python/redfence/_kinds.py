"""The kinds of lock, written once for both clients.

`Waited` is what a wait gives, and `Tried` what a try gives: guards for the plain client, and
things to await for the asyncio one.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from . import _native
from ._guards import Start
from ._settings import Seconds

if TYPE_CHECKING:
    from typing_extensions import Self

Waited = TypeVar("Waited")
Tried = TypeVar("Tried")


@dataclass(frozen=True)
class Style(Generic[Waited, Tried]):
    """How a client waits for a lock, and how it tries for one."""

    wait: Callable[[Start], Waited]
    attempt: Callable[[Start], Tried]


class _Lock(Generic[Waited, Tried]):
    def __init__(self, style: Style[Waited, Tried], request: _native.Request) -> None:
        self._style = style
        self._request = request

    def with_lease(self, lease: _native.Lease | Seconds) -> Self:
        """A copy that uses `lease` instead of the client's. A bare time is a renewing lease."""
        if not isinstance(lease, _native.Lease):
            lease = _native.Lease.renewing(lease)
        return self._with(self._request.with_lease(lease))

    def with_note(self, note: str) -> Self:
        """A copy whose holds show `note`, of at most 256 bytes, in `inspect`."""
        return self._with(self._request.with_note(note))

    def _with(self, request: _native.Request) -> Self:
        changed = copy.copy(self)
        changed._request = request
        return changed


class Mutex(_Lock[Waited, Tried]):
    """An exclusive lock on one name or several. Waiters are served in the order of arrival."""

    def lock(self, timeout: Seconds | None = None) -> Waited:
        """Waits for the lock, for ever by default. Then raises `Timeout` or `Unavailable`."""
        return self._style.wait(lambda: self._request.write(timeout, True))

    def try_lock(self) -> Tried:
        """Gives a guard, or `None` if the lock is busy. Raises `Unavailable` with no quorum."""
        return self._style.attempt(lambda: self._request.write(None, False))


class RwLock(_Lock[Waited, Tried]):
    """A lock for many readers or one writer. Its write side is the mutex of the same name."""

    def read(self, timeout: Seconds | None = None) -> Waited:
        """Waits for a share of the lock, like `Mutex.lock`."""
        return self._style.wait(lambda: self._request.read(timeout, True))

    def try_read(self) -> Tried:
        """Gives a guard, or `None` if a writer holds the lock or waits for it."""
        return self._style.attempt(lambda: self._request.read(None, False))

    def write(self, timeout: Seconds | None = None) -> Waited:
        """Waits for the whole lock, like `Mutex.lock`."""
        return self._style.wait(lambda: self._request.write(timeout, True))

    def try_write(self) -> Tried:
        """Gives a guard, or `None` if anybody holds the lock or waits for it."""
        return self._style.attempt(lambda: self._request.write(None, False))


class Semaphore(_Lock[Waited, Tried]):
    """A name that up to a given number of callers hold at once, each with a numbered permit."""

    def __init__(self, style: Style[Waited, Tried], request: _native.Request, permits: int) -> None:
        super().__init__(style, request)
        self._permits = permits

    def acquire(self, timeout: Seconds | None = None) -> Waited:
        """Waits for a permit, like `Mutex.lock`."""
        return self._style.wait(lambda: self._request.permit(self._permits, timeout, True))

    def try_acquire(self) -> Tried:
        """Gives a guard, or `None` if no permit is free."""
        return self._style.attempt(lambda: self._request.permit(self._permits, None, False))


class Leader(NamedTuple):
    """Who led an election when the nodes were asked."""

    value: str
    """What it campaigned with."""
    token: int
    """The token of its guard."""


class Election(_Lock[Waited, Tried]):
    """At most one candidate leads, and shows a value. Releasing the guard is resigning."""

    def __init__(self, style: Style[Waited, Tried], client: _native.Client, name: str) -> None:
        super().__init__(style, _native.Request(client, None, [name]))
        self._new_observer = functools.partial(_native.Observer, client, name)

    def campaign(self, value: str, timeout: Seconds | None = None) -> Waited:
        """Waits to lead, like `Mutex.lock`, and then shows `value`, of at most 4,096 bytes."""
        return self._style.wait(lambda: self._request.lead(value, timeout, True))

    def try_campaign(self, value: str) -> Tried:
        """Gives a guard, or `None` if somebody leads or waits to."""
        return self._style.attempt(lambda: self._request.lead(value, None, False))


class Locks(Generic[Waited, Tried]):
    """The locks that both a client and an owner give. Making one asks nothing of the nodes."""

    _style: Style[Waited, Tried]
    _client: _native.Client
    _owner: _native.Owner | None = None

    def mutex(self, name: str) -> Mutex[Waited, Tried]:
        """The exclusive lock called `name`: 1 to 1,024 bytes, without `redfence:` in it."""
        return Mutex(self._style, self._request([name]))

    def mutex_all(self, names: Iterable[str]) -> Mutex[Waited, Tried]:
        """One exclusive lock on 1 to 256 names, taken all or nothing, with one token."""
        return Mutex(self._style, self._request(names))

    def rwlock(self, name: str) -> RwLock[Waited, Tried]:
        """The read-write lock called `name`."""
        return RwLock(self._style, self._request([name]))

    def rwlock_all(self, names: Iterable[str]) -> RwLock[Waited, Tried]:
        """A read-write lock on several names, taken as by `mutex_all`."""
        return RwLock(self._style, self._request(names))

    def _request(self, names: Iterable[str]) -> _native.Request:
        if isinstance(names, str):
            problem = "pass a list of names: one string would lock each of its letters"
            raise ValueError(problem)  # noqa: TRY004 (a string is an iterable of strings)
        return _native.Request(self._client, self._owner, list(names))


class Owner(Locks[Waited, Tried]):
    """An identity whose locks are reentrant, on any thread or task. Make one per unit of work."""

    def __init__(self, style: Style[Waited, Tried], client: _native.Client) -> None:
        self._style, self._client, self._owner = style, client, _native.Owner()
