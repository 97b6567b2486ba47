"""Distributed locks over independent Redis nodes (Redlock), with fencing tokens.

    client = redfence.Client(["a:6379", "b:6379", "c:6379"], prefix="shop:")

    with client.mutex("order:42").lock(timeout=5) as guard, connection.transaction():
        redfence.fence.claim(connection, guard)
        ...

`redfence.asyncio` has the same for coroutines, and `redfence.testing` needs no Redis.
"""

from . import asyncio as asyncio
from . import fence as fence
from . import testing as testing
from ._errors import (
    Error,
    LockLost,
    Misconfigured,
    NodeCause,
    Shutdown,
    StaleToken,
    Timeout,
    Unavailable,
)
from ._guards import Guard
from ._kinds import Leader
from ._native import VERSION, Lease
from ._plain import Client, Election, Mutex, Observer, Owner, RwLock, Semaphore
from ._redis_py import Lock
from ._settings import Settings

__version__ = VERSION

# Without the submodules, so that `import *` does not hide the standard `asyncio`.
__all__ = [
    "Client",
    "Election",
    "Error",
    "Guard",
    "Leader",
    "Lease",
    "Lock",
    "LockLost",
    "Misconfigured",
    "Mutex",
    "NodeCause",
    "Observer",
    "Owner",
    "RwLock",
    "Semaphore",
    "Settings",
    "Shutdown",
    "StaleToken",
    "Timeout",
    "Unavailable",
]
