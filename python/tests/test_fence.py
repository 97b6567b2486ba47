"""The fence, through each driver."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager

import psycopg
import psycopg2  # type: ignore[import-untyped]
import pytest
import sqlalchemy
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session
from support import in_event_loop, run

from redfence import Client, Guard, StaleToken, fence

pytestmark = pytest.mark.usefixtures("database")

Transaction = Callable[[], AbstractContextManager[object]]
ODD_NAME = 'it\'s 100%s :odd {a,"b"} \\ é'


@pytest.fixture
def guards(client: Client) -> tuple[Guard, Guard]:
    """An overtaken holder, and the one that overtook it."""
    with client.mutex(ODD_NAME).lock() as old:
        pass
    with client.mutex(ODD_NAME).lock() as new:
        return old, new


def engine(driver: str, isolation: str = "READ COMMITTED") -> sqlalchemy.Engine:
    url = f"postgresql+{driver}://"
    return sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool, isolation_level=isolation)


@contextmanager
def transaction_in_autocommit() -> Iterator[object]:
    with psycopg.connect(autocommit=True) as connection, connection.transaction():
        yield connection


@contextmanager
def pipeline() -> Iterator[object]:
    with psycopg.connect() as connection, connection.pipeline():
        yield connection


@contextmanager
def old_psycopg() -> Iterator[object]:
    with closing(psycopg2.connect("")) as connection, connection:
        yield connection


@contextmanager
def session() -> Iterator[object]:
    with Session(engine("psycopg")) as session, session.begin():
        yield session


@pytest.mark.parametrize(
    "transaction",
    [
        psycopg.connect,
        transaction_in_autocommit,
        pipeline,
        old_psycopg,
        session,
        lambda: engine("psycopg").begin(),
        lambda: engine("psycopg2").begin(),
    ],
)
def test_a_stale_token_is_refused(transaction: Transaction, guards: tuple[Guard, Guard]) -> None:
    old, new = guards
    with transaction() as connection:
        fence.install(connection)
        fence.claim(connection, new)
    with pytest.raises(StaleToken) as raised, transaction() as connection:
        fence.claim(connection, old)
    assert (raised.value.offered, raised.value.current) == (old.token, new.token)
    assert raised.value.__cause__


@pytest.mark.parametrize(
    "connect",
    [
        lambda: psycopg.connect(autocommit=True),
        lambda: engine("psycopg", "AUTOCOMMIT").begin(),
        lambda: engine("psycopg2", "AUTOCOMMIT").begin(),
        lambda: Session(engine("psycopg", "AUTOCOMMIT")),
    ],
)
def test_autocommit_is_refused(connect: Transaction, guards: tuple[Guard, Guard]) -> None:
    with connect() as connection, pytest.raises(ValueError, match="autocommit"):
        fence.claim(connection, guards[0])


@in_event_loop
async def test_async_psycopg_is_fenced(guards: tuple[Guard, Guard]) -> None:
    async with await psycopg.AsyncConnection.connect(autocommit=True) as connection:
        await fence.install(connection)
        with pytest.raises(ValueError, match="autocommit"):
            await fence.claim(connection, guards[1])
        async with connection.transaction():
            await fence.claim(connection, guards[1])
        with pytest.raises(StaleToken):
            async with connection.transaction():
                await fence.claim(connection, guards[0])


@pytest.mark.parametrize("driver", ["psycopg", "asyncpg"])
@in_event_loop
async def test_async_sqlalchemy_is_fenced(driver: str, guards: tuple[Guard, Guard]) -> None:
    engine = create_async_engine(f"postgresql+{driver}://", poolclass=sqlalchemy.NullPool)
    async with engine.begin() as connection:
        await fence.install(connection)
        await fence.claim(connection, guards[1])
    async with AsyncSession(engine) as session:
        with pytest.raises(StaleToken):
            await fence.claim(session, guards[0])
    async with engine.execution_options(isolation_level="AUTOCOMMIT").begin() as connection:
        with pytest.raises(ValueError, match="autocommit"):
            await fence.claim(connection, guards[1])


@pytest.mark.usefixtures("project")
def test_django_is_migrated_and_fenced() -> None:
    run("""
        import django, pytest
        from django.conf import settings
        from django.core.management import call_command
        from django.db import connection, transaction
        database = dict(ENGINE="django.db.backends.postgresql", NAME=os.environ["PGDATABASE"])
        settings.configure(DATABASES=dict(default=database), INSTALLED_APPS=["redfence.django"])
        django.setup()
        call_command("migrate")
        with client.mutex("a").lock() as old, pytest.raises(ValueError, match="atomic"):
            redfence.fence.claim(connection, old)
        with client.mutex("a").lock() as new, transaction.atomic():
            redfence.fence.claim(connection, new)
        call_command("migrate", "redfence", "zero")
        call_command("migrate")
        with pytest.raises(redfence.StaleToken), transaction.atomic():
            redfence.fence.claim(connection, old)
    """)


def test_a_guard_claims_its_names_in_its_mode_and_for_its_permit(client: Client) -> None:
    with (
        psycopg.connect() as connection,
        client.mutex_all(["b", "a"]).lock() as both,
        client.resume(client.rwlock("c").read().detach()) as reader,
        client.semaphore("d", 1).acquire() as permit,
    ):
        fence.install(connection)
        for guard in both, reader, permit:
            fence.claim(connection, guard)
        rows = connection.execute("SELECT resource, writer, reader FROM redfence_fence ORDER BY 1")
        assert rows.fetchall() == [
            ("a", both.token, 0),
            ("b", both.token, 0),
            ("c", 0, reader.token),
            ("d#0", permit.token, 0),
        ]


def test_a_protected_table_refuses_a_write_without_a_claim(guards: tuple[Guard, Guard]) -> None:
    with psycopg.connect(autocommit=True) as connection:
        connection.execute("CREATE TABLE payments (id integer)")
        fence.install(connection)
        fence.protect(connection, "payments")
        with pytest.raises(psycopg.Error, match="claim"):
            connection.execute("INSERT INTO payments VALUES (1)")
        with connection.transaction():
            fence.claim(connection, guards[1])
            connection.execute("INSERT INTO payments VALUES (1)")


def test_other_errors_pass_and_other_objects_are_named(guards: tuple[Guard, Guard]) -> None:
    with psycopg.connect() as connection, pytest.raises(psycopg.errors.UndefinedFunction):
        fence.claim(connection, guards[0])
    with pytest.raises(TypeError, match="not Engine"):
        fence.claim(engine("psycopg"), guards[0])
