"""Fixtures on the five nodes and the PostgreSQL that `./dev python` starts."""

import os
import uuid
from collections.abc import Iterator
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict
from support import NODES

import redfence


@pytest.fixture
def prefix() -> str:
    """Keeps a test's locks apart from all others. Each prefix is a set of its own on the nodes."""
    prefix = f"{uuid.uuid4().hex}:"
    with redfence.Client(NODES, prefix=prefix) as client:
        client.init()
    return prefix


@pytest.fixture
def client(prefix: str) -> Iterator[redfence.Client]:
    with redfence.Client(NODES, prefix=prefix) as client:
        yield client


@pytest.fixture
def other(prefix: str) -> Iterator[redfence.Client]:
    """A second client of the same locks."""
    with redfence.Client(NODES, prefix=prefix) as client:
        yield client


@pytest.fixture
def async_client(prefix: str) -> redfence.asyncio.Client:
    return redfence.asyncio.Client(NODES, prefix=prefix)


@pytest.fixture
def project(prefix: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """A working directory whose redfence.toml leads to the locks of `client`."""
    (tmp_path / "redfence.toml").write_text(f"nodes = {NODES}\nprefix = '{prefix}'\n")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def database(monkeypatch: pytest.MonkeyPatch) -> None:
    """An empty database, which every driver finds through libpq's variables."""
    url, name = os.environ["DATABASE_URL"], f"test_{uuid.uuid4().hex}"
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
    server = conninfo_to_dict(url)
    for key in ("host", "port", "user", "password"):
        monkeypatch.setenv(f"PG{key.upper()}", str(server[key]))
    monkeypatch.setenv("PGDATABASE", name)
