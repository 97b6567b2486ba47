"""Clients on in-memory nodes, for testing your own code with no Redis.

The client is the real one, and the nodes run the real scripts. With pytest, the fixtures
`redfence_nodes`, `redfence_client` and `redfence_async_client` are there once redfence is installed.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from .. import _native
from .._plain import Client
from .._settings import Settings, as_json
from ..asyncio import Client as AsyncClient

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Nodes"]


class Nodes:
    """Three in-memory nodes, for one process. Their clients exclude each other."""

    def __init__(self) -> None:
        self._native = _native.Nodes()

    def client(self, **settings: Unpack[Settings]) -> Client:
        """A new plain client."""
        return Client._around(self._new_client(settings))

    def async_client(self, **settings: Unpack[Settings]) -> AsyncClient:
        """A new asyncio client."""
        return AsyncClient._around(self._new_client(settings))

    def revoke(self, key: str) -> bool:
        """Takes a lock from its holder, and says whether it had one. `key` has the prefix.

        The holder learns of it a moment later, so wait for `guard.lost()`.
        """
        return self._native.revoke(key)

    def begin_outage(self) -> None:
        """Makes every node refuse connections. They keep their data."""
        self._native.begin_outage()

    def end_outage(self) -> None:
        """Lets clients connect again, which takes them a moment."""
        self._native.end_outage()

    def _new_client(self, settings: Settings) -> _native.Client:
        # Settings must name a node, which is then replaced by these.
        return _native.Client(as_json("memory:6379", settings), self._native)
