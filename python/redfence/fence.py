"""The fence in PostgreSQL, which refuses the writes of a holder that has been overtaken.

    with client.mutex("order:42").lock() as guard, connection.transaction():
        redfence.fence.claim(connection, guard)
        ...

A connection is psycopg's (2 or 3), Django's, or SQLAlchemy's `Connection` or `Session`. With
psycopg's `AsyncConnection` and SQLAlchemy's `AsyncConnection` or `AsyncSession`, await the call.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Awaitable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, Protocol, TypeAlias, overload

from . import _native
from ._errors import StaleToken
from ._guards import BaseGuard

__all__ = ["SQL", "claim", "install", "protect"]

SQL: str = _native.FENCE_SQL
"""The fence's table and functions, as one statement that is safe to run again."""

# libpq's statuses of a transaction that is open, and of one that has failed.
_IN_TRANSACTION = (2, 3)


class _AsyncConnection(Protocol):
    def commit(self) -> Awaitable[None]: ...


# The drivers share no type, and none of them has to be installed.
_Connection: TypeAlias = Any
_Values: TypeAlias = tuple[object, ...] | None
_Pending: TypeAlias = Coroutine[Any, Any, None]


@overload
def install(connection: _AsyncConnection) -> _Pending: ...  # type: ignore[overload-overlap]
@overload
def install(connection: object) -> None: ...
def install(connection: object) -> _Pending | None:
    """Makes the fence's table and functions, unless they are there. Commit afterwards."""
    return _run(connection, SQL)


@overload
def protect(connection: _AsyncConnection, table: str) -> _Pending: ...  # type: ignore[overload-overlap]
@overload
def protect(connection: object, table: str) -> None: ...
def protect(connection: object, table: str) -> _Pending | None:
    """Has `table` refuse writes in a transaction that has made no claim. Commit afterwards."""
    return _run(connection, "SELECT redfence_protect(CAST(CAST(%s AS text) AS regclass))", (table,))


@overload
def claim(connection: _AsyncConnection, guard: BaseGuard) -> _Pending: ...  # type: ignore[overload-overlap]
@overload
def claim(connection: object, guard: BaseGuard) -> None: ...
def claim(connection: object, guard: BaseGuard) -> _Pending | None:
    """Claims the guard's names until the transaction ends. Call it before you read anything.

    Raises `StaleToken` if a later holder has claimed one; the transaction must then roll back.
    Raises `ValueError` in autocommit, where the claim would end before your first write.
    """
    if not isinstance(guard, BaseGuard):
        raise TypeError(f"claim takes a guard, such as `lock.guard`, not {type(guard).__name__}")
    # The same resources as `claim_all` in Rust, whose holders this must shut out.
    function = "redfence_claim_shared" if guard._native.is_shared else "redfence_claim"
    resources = [it if guard.permit is None else f"{it}#{guard.permit}" for it in guard.names]
    sql = f"SELECT {function}(resource, %s) FROM unnest(CAST(%s AS text[])) AS resource"
    return _run(connection, sql, (guard.token, resources), is_claim=True)


def _run(
    connection: _Connection, sql: str, values: _Values = None, *, is_claim: bool = False
) -> _Pending | None:
    pending: _Pending | None = None
    if hasattr(connection, "run_sync"):  # SQLAlchemy's async classes
        pending = connection.run_sync(_run, sql, values, is_claim=is_claim)
    elif hasattr(connection, "get_bind"):  # SQLAlchemy's Session
        _run_in_sqlalchemy(connection.connection(), sql, values, is_claim)
    elif hasattr(connection, "exec_driver_sql"):
        _run_in_sqlalchemy(connection, sql, values, is_claim)
    elif not (hasattr(connection, "cursor") and hasattr(connection, "commit")):
        raise TypeError(
            "the fence takes a connection of psycopg, Django or SQLAlchemy, or a session, not "
            + type(connection).__name__
        )
    elif inspect.iscoroutinefunction(connection.commit):
        pending = _run_in_async_psycopg(connection, sql, values, is_claim)
    else:
        _run_on_cursor(connection, sql, values, is_claim)
    return pending


def _run_on_cursor(connection: _Connection, sql: str, values: _Values, is_claim: bool) -> None:
    with _stale_token_raised(), connection.cursor() as cursor:
        if is_claim:
            _refuse_autocommit(cursor.connection)
        cursor.execute(sql, values)
        if is_claim:
            cursor.fetchall()  # In a pipeline, only this waits for the answer.


async def _run_in_async_psycopg(
    connection: _Connection, sql: str, values: _Values, is_claim: bool
) -> None:
    if is_claim:
        _refuse_autocommit(connection)
    with _stale_token_raised():
        cursor = await connection.execute(sql, values)
        if is_claim:
            await cursor.fetchall()


def _run_in_sqlalchemy(connection: _Connection, sql: str, values: _Values, is_claim: bool) -> None:
    from sqlalchemy import text

    if is_claim:
        _refuse_autocommit(connection.connection.dbapi_connection)
    with _stale_token_raised():
        if values is None:
            connection.exec_driver_sql(sql, execution_options={"no_parameters": True})
        else:
            # Its drivers differ in their placeholders, and it translates only named ones.
            named = {f"value{place}": value for place, value in enumerate(values)}
            connection.execute(text(sql % tuple(f":{name}" for name in named)), named)


def _refuse_autocommit(driver: _Connection) -> None:
    # psycopg's `transaction()` opens a transaction in autocommit too.
    status = getattr(getattr(driver, "info", None), "transaction_status", None)
    if driver.autocommit and status not in _IN_TRANSACTION:
        raise ValueError(
            "the connection is in autocommit, so the claim would end at once and protect nothing; "
            "claim and write inside one transaction, such as Django's `transaction.atomic()` or "
            "psycopg's `connection.transaction()`"
        )


@contextmanager
def _stale_token_raised() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # Django and SQLAlchemy wrap the driver's error.
        cause: Any = error
        while cause is not None and not (hasattr(cause, "diag") or hasattr(cause, "hint")):
            cause = cause.__cause__
        state = getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", None)
        if state != _native.STALE_SQLSTATE:
            raise
        # psycopg has `diag`; asyncpg, which SQLAlchemy may use, has `hint` and `detail`.
        detail = cause.diag.message_detail if hasattr(cause, "diag") else cause.detail
        offered, current = map(int, re.findall(r"=(\d+)", detail))
        stale = StaleToken(
            f"the token {offered} is stale: the fence has seen {current}; roll back, and take the "
            "lock again"
        )
        stale.offered, stale.current = offered, current
        raise stale from error
