"""The client for threads and greenlets."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

from . import _kinds, _native
from ._client import BaseClient
from ._errors import LockLost
from ._guards import Guard, take, try_to_take
from ._kinds import Leader
from ._process import attend
from ._redis_py import Lock
from ._settings import Seconds
from ._waiting import wait

if TYPE_CHECKING:
    from typing_extensions import Self

T = TypeVar("T")

Mutex: TypeAlias = _kinds.Mutex[Guard, Guard | None]
RwLock: TypeAlias = _kinds.RwLock[Guard, Guard | None]
Semaphore: TypeAlias = _kinds.Semaphore[Guard, Guard | None]
Owner: TypeAlias = _kinds.Owner[Guard, Guard | None]


class Observer:
    """An endless iterator: the present leader, and then each change. `None` is no leader.

    It raises `Unavailable` while no quorum answers, and can be used again afterwards.
    """

    def __init__(self, native: _native.Observer) -> None:
        self._native = native

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Leader | None:
        attend()
        found = wait(self._native.next())
        return found and Leader(*found)


class Election(_kinds.Election[Guard, Guard | None]):
    """At most one candidate leads, and shows a value. Releasing the guard is resigning."""

    def leader(self) -> Leader | None:
        """Who leads now, if anybody."""
        attend()
        found = wait(self._new_observer().leader())
        return found and Leader(*found)

    def observe(self) -> Observer:
        """Watches who leads."""
        return Observer(self._new_observer())


class Client(BaseClient[Guard, Guard | None]):
    """Locks on one set of independent Redis nodes.

    Make one for the program, and share it between threads. In a forked child it reconnects by
    itself. What it still holds is released when the interpreter exits.
    """

    _style = _kinds.Style(take, try_to_take)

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
        """The mutex `name` with the methods of redis-py's `Lock`. `sleep` is ignored."""
        return Lock(self._client, name, timeout, blocking, blocking_timeout, thread_local)

    def single_flight(
        self, name: str, lookup: Callable[[], T | None], compute: Callable[[Guard], T]
    ) -> T:
        """Gives what `lookup()` finds. If that is `None`, one caller in the fleet computes it.

        That caller runs `compute(guard)` under the lock `name`, which must store the value where
        `lookup` finds it. The others wait together, and then look it up. If it raises or dies,
        another takes over. A loss of the lock does not cut it short, so fence what must run once.
        """
        flight, value, has_value = self._attended().single_flight(name), None, None
        try:
            while (step := wait(flight.next(has_value))) != "done":
                if isinstance(step, str):
                    value = lookup()
                    has_value = value is not None
                else:
                    try:
                        value, has_value = compute(Guard(step)), True
                    finally:
                        # This only ends the loan. The flight itself releases the lock.
                        with suppress(LockLost):
                            Guard(step).release()
            return cast("T", value)
        finally:
            flight.cancel()

    def init(self) -> None:
        """Makes blank nodes a new set, which serves at once. It changes nothing in a used set."""
        wait(self._attended().init())

    def status(self) -> dict[str, Any]:
        """The state of each node, as `redfence status --json` prints it."""
        return wait(self._attended().status())

    def inspect(self, name: str) -> dict[str, Any]:
        """Who holds `name` and who waits for it, as `redfence inspect --json` prints it."""
        return wait(self._attended().inspect(name))

    def drain(self, timeout: Seconds) -> None:
        """Refuses new locks, and waits until all are released. Raises `Timeout` if some are not."""
        wait(self._attended().drain(timeout))

    def shutdown(self) -> None:
        """Refuses new locks, tells every guard that it is lost, and releases their locks."""
        wait(self._attended().shutdown())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
