"""pytest's fixtures. Each test gets nodes of its own."""

from collections.abc import Iterator

import pytest

from .._plain import Client
from ..asyncio import Client as AsyncClient
from . import Nodes


@pytest.fixture
def redfence_nodes() -> Nodes:
    """In-memory nodes, to make more clients on, to revoke a lock, or to stage an outage."""
    return Nodes()


@pytest.fixture
def redfence_client(redfence_nodes: Nodes) -> Iterator[Client]:
    """A plain client on `redfence_nodes`."""
    with redfence_nodes.client() as client:
        yield client


@pytest.fixture
def redfence_async_client(redfence_nodes: Nodes) -> AsyncClient:
    """An asyncio client on `redfence_nodes`."""
    return redfence_nodes.async_client()
