"""Waiting for a native call: on a thread, in a greenlet, or in a coroutine.

However a wait ends, the call is cancelled, so that it leaves the queue and keeps no lock.
"""

from __future__ import annotations

import asyncio
import itertools
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar
from weakref import WeakKeyDictionary

from ._native import Bell, Call

if TYPE_CHECKING:
    from gevent.hub import Hub

T = TypeVar("T")

# Python runs signal handlers only on the main thread, and only between these slices of a wait.
# Other threads can be sent an exception too, but there may be thousands of them.
MAIN_THREAD_SLICE = 0.02
OTHER_THREAD_SLICE = 0.5


class _Dispatcher:
    """Tells the waiters of one event loop that their calls have ended."""

    def __init__(self) -> None:
        self.bell = Bell()
        self.waiters: dict[int, Callable[[], object]] = {}
        self._keys = itertools.count()

    def add(self, call: Call[object], wake: Callable[[], object]) -> int:
        key = next(self._keys)
        call.ring(self.bell, key)
        self.waiters[key] = wake
        return key

    def dispatch(self, stop_watching: Callable[[], object]) -> None:
        if self.bell.fileno() is None:
            # A forked child has inherited the loop, and the bell rings for its parent.
            stop_watching()
        for key in self.bell.take():
            if wake := self.waiters.get(key):
                wake()


_dispatchers: WeakKeyDictionary[object, _Dispatcher] = WeakKeyDictionary()


def _dispatcher_of(loop: T, watch: Callable[[T, int, _Dispatcher], None]) -> _Dispatcher:
    dispatcher = _dispatchers.get(loop)
    if dispatcher is None or dispatcher.bell.fileno() is None:
        dispatcher = _Dispatcher()
        socket = dispatcher.bell.fileno()
        assert socket is not None
        watch(loop, socket, dispatcher)
        _dispatchers[loop] = dispatcher
    return dispatcher


def _watch_in_asyncio(loop: asyncio.AbstractEventLoop, socket: int, to: _Dispatcher) -> None:
    loop.add_reader(socket, to.dispatch, lambda: loop.remove_reader(socket))


def _watch_in_gevent(hub: Hub, socket: int, to: _Dispatcher) -> None:
    watcher = hub.loop.io(socket, 1, ref=False)
    watcher.start(lambda: to.dispatch(watcher.stop))


def _runs_under_gevent() -> bool:
    if (gevent := sys.modules.get("gevent")) is None:
        return False
    monkey = sys.modules.get("gevent.monkey")
    is_patched = monkey is not None and monkey.is_module_patched("socket")
    return is_patched or isinstance(gevent.getcurrent(), gevent.Greenlet)


def _yield_to_gevent(call: Call[object], in_background: bool) -> None:
    import gevent.event

    dispatcher, ended = _dispatcher_of(gevent.get_hub(), _watch_in_gevent), gevent.event.Event()
    key = dispatcher.add(call, ended.set)
    try:
        # The timer is what tells gevent that the program still has work to do.
        while not ended.wait(None if in_background else 3600):
            pass
    finally:
        del dispatcher.waiters[key]


def wait(call: Call[T], *, in_background: bool = False) -> T:
    """The call's outcome. Other threads and greenlets run meanwhile."""
    try:
        if _runs_under_gevent():
            _yield_to_gevent(call, in_background)
        else:
            is_main = threading.current_thread() is threading.main_thread()
            while not call.wait(MAIN_THREAD_SLICE if is_main else OTHER_THREAD_SLICE):
                pass
        return call.result()
    except BaseException:
        call.cancel()
        raise


async def wait_async(call: Call[T]) -> T:
    """The call's outcome. Other tasks run meanwhile."""
    try:
        loop = asyncio.get_running_loop()
        dispatcher, ended = _dispatcher_of(loop, _watch_in_asyncio), loop.create_future()
        key = dispatcher.add(call, lambda: None if ended.done() else ended.set_result(None))
        try:
            await ended
        finally:
            del dispatcher.waiters[key]
        return call.result()
    except BaseException:
        call.cancel()
        raise
