"""The client for asyncio. It has the methods of `redfence.Client`, to be awaited.

    async with redfence.asyncio.Client(nodes).mutex("order:42").lock(timeout=5) as guard:
        ...

Cancelling a wait leaves the queue, and releases whatever the nodes had granted.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

from . import _kinds, _native
from ._client import BaseClient
from ._errors import LockLost
from ._guards import AsyncGuard as Guard
from ._guards import Taking, try_to_take_async
from ._kinds import Leader
from ._process import attend
from ._redis_py import AsyncLock as Lock
from ._settings import Seconds
from ._waiting import wait_async

if TYPE_CHECKING:
    from typing_extensions import Self

__all__ = [
    "Client",
    "Election",
    "Guard",
    "Lock",
    "Mutex",
    "Observer",
    "Owner",
    "RwLock",
    "Semaphore",
    "Taking",
]

_Trying: TypeAlias = Coroutine[Any, Any, Guard | None]
T = TypeVar("T")

Mutex: TypeAlias = _kinds.Mutex[Taking, _Trying]
RwLock: TypeAlias = _kinds.RwLock[Taking, _Trying]
Semaphore: TypeAlias = _kinds.Semaphore[Taking, _Trying]
Owner: TypeAlias = _kinds.Owner[Taking, _Trying]


class Observer:
    """For `async for`: the present leader, and then each change. `None` is no leader.

    It raises `Unavailable` while no quorum answers, and can be used again afterwards.
    """

    def __init__(self, native: _native.Observer) -> None:
        self._native = native

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Leader | None:
        attend()
        found = await wait_async(self._native.next())
        return found and Leader(*found)


class Election(_kinds.Election[Taking, _Trying]):
    """At most one candidate leads, and shows a value. Releasing the guard is resigning."""

    async def leader(self) -> Leader | None:
        """Who leads now, if anybody."""
        attend()
        found = await wait_async(self._new_observer().leader())
        return found and Leader(*found)

    def observe(self) -> Observer:
        """Watches who leads."""
        return Observer(self._new_observer())


class Client(BaseClient[Taking, _Trying]):
    """Locks on one set of independent Redis nodes.

    Make one for the program, and use it in any event loop. In a forked child it reconnects by
    itself. What it still holds is released when the interpreter exits.
    """

    _style = _kinds.Style(Taking, try_to_take_async)

    def election(self, name: str) -> Election:
        """The election called `name`, to campaign in or to observe."""
        return Election(self._style, self._client, name)

    def lock(
        self,
        name: str,
        timeout: Seconds | None = None,
        blocking: bool = True,
        blocking_timeout: Seconds | None = None,
        *,
        sleep: float | None = None,
        thread_local: bool = True,
    ) -> Lock:
        """The mutex `name` with the methods of redis.asyncio's `Lock`. `sleep` is ignored."""
        return Lock(self._client, name, timeout, blocking, blocking_timeout, thread_local)

    async def single_flight(
        self,
        name: str,
        lookup: Callable[[], Awaitable[T | None]],
        compute: Callable[[Guard], Awaitable[T]],
    ) -> T:
        """Gives what `lookup()` finds. If that is `None`, one caller in the fleet computes it.

        That caller runs `compute(guard)` under the lock `name`, which must store the value where
        `lookup` finds it. The others wait together, and then look it up. If it raises or dies,
        another takes over. A loss of the lock does not cut it short, so fence what must run once.
        """
        flight, value, has_value = self._attended().single_flight(name), None, None
        try:
            while (step := await wait_async(flight.next(has_value))) != "done":
                if isinstance(step, str):
                    value = await lookup()
                    has_value = value is not None
                else:
                    try:
                        value, has_value = await compute(Guard(step)), True
                    finally:
                        # This only ends the loan. The flight itself releases the lock.
                        with suppress(LockLost):
                            await Guard(step).release()
            return cast("T", value)
        finally:
            flight.cancel()

    async def init(self) -> None:
        """Makes blank nodes a new set, which serves at once. It changes nothing in a used set."""
        await wait_async(self._attended().init())

    async def status(self) -> dict[str, Any]:
        """The state of each node, as `redfence status --json` prints it."""
        return await wait_async(self._attended().status())

    async def inspect(self, name: str) -> dict[str, Any]:
        """Who holds `name` and who waits for it, as `redfence inspect --json` prints it."""
        return await wait_async(self._attended().inspect(name))

    async def drain(self, timeout: Seconds) -> None:
        """Refuses new locks, and waits until all are released. Raises `Timeout` if some are not."""
        await wait_async(self._attended().drain(timeout))

    async def shutdown(self) -> None:
        """Refuses new locks, tells every guard that it is lost, and releases their locks."""
        await wait_async(self._attended().shutdown())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.shutdown()
