"""The methods of redis-py's `Lock`, for code that moves over from it or from django-redis."""

from __future__ import annotations

import asyncio
import threading
from typing import TYPE_CHECKING, Generic, Literal, TypeVar

from . import _native
from ._errors import LockLost, Timeout
from ._guards import AsyncGuard, Guard, Start, Taking, take
from ._process import attend
from ._settings import Seconds
from ._waiting import wait, wait_async

if TYPE_CHECKING:
    from typing_extensions import Self

G = TypeVar("G", Guard, AsyncGuard)


class _Shared:
    """Stands in for `threading.local` where all threads share one hold."""


class _BaseLock(Generic[G]):
    def __init__(
        self,
        client: _native.Client,
        name: str,
        timeout: Seconds | None,
        blocking: bool,
        blocking_timeout: Seconds | None,
        thread_local: bool,
    ) -> None:
        self.name = name
        self.timeout = timeout
        self.blocking = blocking
        self.blocking_timeout = blocking_timeout
        self._client = client
        self._holder = threading.local() if thread_local else _Shared()
        # The guard of each task that is in an `async with` block of this lock.
        self._entered: dict[object, G] = {}

    @property
    def guard(self) -> G:
        """The guard of the present hold, for its token and for `redfence.fence.claim`."""
        guard = self._own_guard()
        if guard is None:
            raise LockLost(f"the lock {self.name!r} has not been acquired, or has been released")
        return guard

    def _own_guard(self) -> G | None:
        in_block = self._entered.get(asyncio.current_task()) if self._entered else None
        return in_block or vars(self._holder).get("guard")

    def _start(self, blocking: bool | None, blocking_timeout: Seconds | None) -> Start:
        request = _native.Request(self._client, None, [self.name])
        if self.timeout:
            request = request.with_lease(_native.Lease.fixed(self.timeout))
        blocking = self.blocking if blocking is None else blocking
        limit = self.blocking_timeout if blocking_timeout is None else blocking_timeout
        return lambda: request.write(limit if blocking else 0, True)

    def _keep(self, guard: G) -> Literal[True]:
        # Code for redis-py often drops the lock object, and counts on the lock to stay.
        guard._native.keep()
        vars(self._holder)["guard"] = guard
        return True

    def _let_go(self) -> G:
        guard = self.guard
        if vars(self._holder).get("guard") is guard:
            del vars(self._holder)["guard"]
        return guard

    def _extension(self, time: Seconds | None, replace_ttl: bool) -> float:
        if time is None or not self.timeout:
            raise ValueError("a lock with no timeout is renewed by itself, and is not extended")
        return _native.seconds(time) + (0 if replace_ttl else self.guard.remaining())

    def _owns(self) -> bool:
        guard = self._own_guard()
        return guard is not None and guard.is_held()


class Lock(_BaseLock[Guard]):
    """From `Client.lock`. `timeout` is a fixed lease; without one the lock is renewed."""

    def acquire(
        self,
        sleep: float | None = None,
        blocking: bool | None = None,
        blocking_timeout: Seconds | None = None,
    ) -> bool:
        """Takes the lock, or returns `False` if it stays busy. No quorum is `Unavailable`."""
        try:
            return self._keep(take(self._start(blocking, blocking_timeout)))
        except Timeout:
            return False

    def release(self) -> None:
        """Releases the lock. Raises `LockLost` if it is not held."""
        self._let_go().release()

    def locked(self) -> bool:
        """Whether anybody holds the lock."""
        attend()
        return bool(wait(self._client.inspect(self.name))["held"])

    def owned(self) -> bool:
        """Whether this object holds the lock."""
        return self._owns()

    def extend(self, additional_time: Seconds, replace_ttl: bool = False) -> Literal[True]:
        """Adds to the time that is left, or with `replace_ttl` raises it to this much."""
        self.guard.extend(self._extension(additional_time, replace_ttl))
        return True

    def reacquire(self) -> Literal[True]:
        """Raises the time that is left to `timeout`."""
        self.guard.extend(self._extension(self.timeout, True))
        return True

    def __enter__(self) -> Self:
        self._keep(take(self._start(None, None)))
        return self

    def __exit__(self, raised: type[BaseException] | None, *_: object) -> None:
        if self._own_guard():
            self._let_go().__exit__(raised)


class AsyncLock(_BaseLock[AsyncGuard]):
    """From `Client.lock`. `timeout` is a fixed lease; without one the lock is renewed."""

    async def acquire(
        self, blocking: bool | None = None, blocking_timeout: Seconds | None = None
    ) -> bool:
        """Takes the lock, or returns `False` if it stays busy. No quorum is `Unavailable`."""
        try:
            return self._keep(await Taking(self._start(blocking, blocking_timeout)))
        except Timeout:
            return False

    async def release(self) -> None:
        """Releases the lock. Raises `LockLost` if it is not held."""
        await self._let_go().release()

    async def locked(self) -> bool:
        """Whether anybody holds the lock."""
        attend()
        return bool((await wait_async(self._client.inspect(self.name)))["held"])

    async def owned(self) -> bool:
        """Whether this object holds the lock."""
        return self._owns()

    async def extend(self, additional_time: Seconds, replace_ttl: bool = False) -> Literal[True]:
        """Adds to the time that is left, or with `replace_ttl` raises it to this much."""
        await self.guard.extend(self._extension(additional_time, replace_ttl))
        return True

    async def reacquire(self) -> Literal[True]:
        """Raises the time that is left to `timeout`."""
        await self.guard.extend(self._extension(self.timeout, True))
        return True

    async def __aenter__(self) -> Self:
        # By task, or one whose lease has run out would release the hold of the next.
        guard = await Taking(self._start(None, None))
        self._keep(guard)
        self._entered[asyncio.current_task()] = guard
        return self

    async def __aexit__(self, raised: type[BaseException] | None, *_: object) -> None:
        guard = self._let_go()
        self._entered.pop(asyncio.current_task(), None)
        await guard.__aexit__(raised)
