"""What the plain client and the asyncio one have in common."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, ParamSpec, TypeVar, cast

from . import _native
from ._guards import Start, Taking, take
from ._kinds import Locks, Owner, Semaphore, Tried, Waited
from ._process import attend
from ._settings import Path, Seconds, Settings, as_json

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

P = ParamSpec("P")
R = TypeVar("R")


class BaseClient(Locks[Waited, Tried]):
    def __init__(
        self, nodes: str | Iterable[str] | None = None, **settings: Unpack[Settings]
    ) -> None:
        """Checks the settings, and connects at the first use. Bad ones raise `ValueError`.

        A node is `host:port`, `redis://[user:password@]host[:port][/db]`, `rediss://...` or
        `unix:///path`. One string may list several.
        """
        self._client = _native.Client(as_json(nodes, settings))

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """A client with the settings of a TOML file, which Rust and the command line read too."""
        return cls._around(_native.Client.from_file(path))

    @classmethod
    def _around(cls, native: _native.Client) -> Self:
        client = cls.__new__(cls)
        client._client = native
        return client

    def _attended(self) -> _native.Client:
        attend()
        return self._client

    def semaphore(self, name: str, permits: int) -> Semaphore[Waited, Tried]:
        """The semaphore called `name`, which up to `permits` callers hold at once: 1 to 1,024."""
        return Semaphore(self._style, self._request([name]), permits)

    def owner(self) -> Owner[Waited, Tried]:
        """A new identity whose locks are reentrant."""
        return Owner(self._style, self._client)

    def resume(self, handoff: str) -> Waited:
        """Adopts the lock that `Guard.detach` left. Raises `LockLost` if it is adopted or over."""
        return self._style.wait(lambda: self._client.resume(handoff))

    def synchronized(
        self, name: str | Callable[..., str], *, timeout: Seconds | None = None
    ) -> Callable[[Callable[P, R]], Callable[P, R]]:
        """A decorator that runs a function or a coroutine function under the mutex `name`.

        `name` may be a function, which is given each call's arguments. A call raises `Timeout`
        if the lock is still busy after `timeout`, and `LockLost` at its end if it was lost.
        """

        def start(*args: object, **kwargs: object) -> Start:
            request = self._request([name(*args, **kwargs) if callable(name) else name])
            return lambda: request.write(timeout, True)

        def decorate(function: Callable[P, R]) -> Callable[P, R]:
            if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
                raise ValueError("a generator would run after the release; lock inside it instead")

            @functools.wraps(function)
            def call(*args: P.args, **kwargs: P.kwargs) -> R:
                with take(start(*args, **kwargs)):
                    result = function(*args, **kwargs)
                if inspect.iscoroutine(result):
                    result.close()
                    raise ValueError("a coroutine would run after the release; use `async def`")
                return result

            @functools.wraps(function)
            async def call_async(*args: P.args, **kwargs: P.kwargs) -> object:
                async with Taking(start(*args, **kwargs)):
                    return await cast("Awaitable[object]", function(*args, **kwargs))

            is_async = inspect.iscoroutinefunction(function)
            return cast("Callable[P, R]", call_async) if is_async else call

        return decorate
