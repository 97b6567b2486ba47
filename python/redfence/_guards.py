"""Held locks, and how a native call becomes one."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Coroutine, Generator
from typing import TYPE_CHECKING, Any, TypeAlias

from . import _native
from ._errors import Error, LockLost
from ._process import attend
from ._settings import Seconds
from ._waiting import wait, wait_async

if TYPE_CHECKING:
    from typing_extensions import Self

# Starts the call that asks for a lock.
Start: TypeAlias = Callable[[], "_native.Call[_native.Guard | None]"]


def _outweighs_the_block(error: Error, raised: type[BaseException] | None) -> bool:
    # A release that the nodes refuse is logged, and takes nothing from the work.
    return isinstance(error, LockLost) and raised is None


class BaseGuard:
    """What a guard tells without asking the nodes."""

    def __init__(self, native: _native.Guard) -> None:
        self._native = native

    @property
    def token(self) -> int:
        """The fencing token, which is larger than that of every earlier holder."""
        return self._native.token

    @property
    def names(self) -> list[str]:
        """The names that are held, sorted, and without the client's prefix."""
        return self._native.names

    @property
    def permit(self) -> int | None:
        """The number of a semaphore's permit, from 0."""
        return self._native.permit

    @property
    def owner_id(self) -> str:
        """The id under which `inspect` shows this hold."""
        return self._native.owner_id

    def is_held(self) -> bool:
        """Whether the lock is valid now. A pause can follow at once, so this is no fence."""
        return self._native.is_held()

    def remaining(self) -> float:
        """For how many seconds the lock stays valid if it is not renewed. 0 once it has ended."""
        return self._native.remaining()

    def __repr__(self) -> str:
        return f"<redfence guard of {self.names} token={self.token} held={self.is_held()}>"


class Guard(BaseGuard):
    """A held lock. Use it in a `with` block, or keep it and call `release`.

    Leaving the block raises `LockLost` if the lock was lost, unless the block itself has raised.
    A guard that nothing refers to any more releases its lock, and logs a warning.
    """

    def extend(self, ttl: Seconds) -> None:
        """Makes the lock valid for `ttl` from now. Raises `LockLost` or `Unavailable`."""
        wait(self._native.extend(ttl))

    def release(self) -> None:
        """Releases the lock. Raises `LockLost` if it was lost. A second call does nothing."""
        if call := self._native.release():
            wait(call)

    def detach(self) -> str:
        """Leaves the lock, for one lease, to whoever passes the text to `Client.resume`."""
        return wait(self._native.detach())

    def downgrade(self) -> Guard:
        """Ends this guard, and gives one for reading. No other writer comes between."""
        return Guard(wait(self._native.downgrade()))

    def lost(self, timeout: Seconds | None = None) -> str | None:
        """Waits until the lock ends, and gives the `LockLost.reason`, or `None` after `timeout`."""
        return wait(self._native.lost(timeout))

    def on_lost(self, callback: Callable[[str], object]) -> None:
        """Calls `callback(reason)` on a new thread if the lock ends other than by its release."""
        call = self._native.lost(None)

        def watch() -> None:
            if (reason := wait(call, in_background=True)) and reason != "released":
                callback(reason)

        threading.Thread(target=watch, name="redfence-on-lost", daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, raised: type[BaseException] | None, *_: object) -> None:
        try:
            self.release()
        except Error as error:
            if _outweighs_the_block(error, raised):
                raise


# An event loop refers to its tasks only weakly.
_watchers: set[asyncio.Task[None]] = set()


class AsyncGuard(BaseGuard):
    """A held lock. Use it in an `async with` block, or keep it and await `release`.

    Leaving the block raises `LockLost` if the lock was lost, unless the block itself has raised.
    A guard that nothing refers to any more releases its lock, and logs a warning.
    """

    async def extend(self, ttl: Seconds) -> None:
        """Makes the lock valid for `ttl` from now. Raises `LockLost` or `Unavailable`."""
        await wait_async(self._native.extend(ttl))

    async def release(self) -> None:
        """Releases, even if cancelled. Raises `LockLost` if the lock was lost, but only once."""
        if call := self._native.release():
            await wait_async(call)

    async def detach(self) -> str:
        """Leaves the lock, for one lease, to whoever passes the text to `Client.resume`."""
        return await wait_async(self._native.detach())

    async def downgrade(self) -> AsyncGuard:
        """Ends this guard, and gives one for reading. No other writer comes between."""
        return AsyncGuard(await wait_async(self._native.downgrade()))

    async def lost(self, timeout: Seconds | None = None) -> str | None:
        """Waits until the lock ends, and gives the `LockLost.reason`, or `None` after `timeout`."""
        return await wait_async(self._native.lost(timeout))

    def on_lost(self, callback: Callable[[str], object]) -> None:
        """Calls `callback(reason)` in this event loop if the lock ends other than by its release.

        `callback` is a plain function, such as the `cancel` of a task.
        """
        call, loop = self._native.lost(None), asyncio.get_running_loop()

        async def watch() -> None:
            if (reason := await wait_async(call)) and reason != "released":
                loop.call_soon(callback, reason)

        task = loop.create_task(watch())
        _watchers.add(task)
        task.add_done_callback(_watchers.discard)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, raised: type[BaseException] | None, *_: object) -> None:
        try:
            await self.release()
        except Error as error:
            if _outweighs_the_block(error, raised):
                raise


def try_to_take(start: Start) -> Guard | None:
    attend()
    native = wait(start())
    return native and Guard(native)


def take(start: Start) -> Guard:
    guard = try_to_take(start)
    assert guard, "only a try finds a lock busy; a wait raises Timeout"
    return guard


async def try_to_take_async(start: Start) -> AsyncGuard | None:
    attend()
    native = await wait_async(start())
    return native and AsyncGuard(native)


class Taking(Coroutine[Any, Any, AsyncGuard]):
    """A lock that has been asked for. Await it, or use it in `async with`."""

    def __init__(self, start: Start) -> None:
        self._coroutine = self._take(start)

    @staticmethod
    async def _take(start: Start) -> AsyncGuard:
        guard = await try_to_take_async(start)
        assert guard, "only a try finds a lock busy; a wait raises Timeout"
        return guard

    async def __aenter__(self) -> AsyncGuard:
        self._guard = await self._coroutine
        return self._guard

    async def __aexit__(self, raised: type[BaseException] | None, *_: object) -> None:
        await self._guard.__aexit__(raised)

    def __await__(self) -> Generator[Any, None, AsyncGuard]:
        return self._coroutine.__await__()

    # These three let `asyncio.create_task` and `asyncio.run` take it as a coroutine.

    def send(self, value: None) -> object:
        return self._coroutine.send(value)

    def throw(self, *error: Any) -> object:  # noqa: ANN401
        return self._coroutine.throw(*error)

    def close(self) -> None:
        self._coroutine.close()
