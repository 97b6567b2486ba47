"""The examples of docs/python.md, run as they stand there."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import psycopg
import pytest
from support import NODES, await_waiters, copy_from_guide, eventually, is_free, run

from redfence import Client

pytestmark = pytest.mark.usefixtures("project")

# The guide's shop, whose first worker on orders 1 and 2 stops itself, as a pause would stop it.
FREEZING_SHOP = """
import os, pathlib, signal
import redfence, shop
from celery.signals import task_postrun

app, claim = shop.app, redfence.fence.claim

def freeze_once(order):
    if not (mark := pathlib.Path(f"frozen-{order}")).exists():
        mark.write_text(str(os.getpid()))
        os.kill(os.getpid(), signal.SIGSTOP)

def claim_after_a_pause(connection, guard):
    if guard.names == ["order:1"]:
        freeze_once(1)
    claim(connection, guard)

redfence.fence.claim = claim_after_a_pause
shop.charge = lambda order: order == 2 and freeze_once(2)

@task_postrun.connect
def note(args, state, retval, **_):
    cause = type(getattr(retval, "exc", retval)).__name__
    with open("outcomes", "a") as outcomes:
        print(args[0], state, cause, file=outcomes)
"""


def test_the_first_lock() -> None:
    assert "with token" in run(Path(copy_from_guide("first.py")).read_text(), "").stdout


def test_the_test_with_a_fixture() -> None:
    subprocess.run([sys.executable, "-m", "pytest", copy_from_guide("test_report.py")], check=True)


@pytest.mark.usefixtures("database")
def test_the_fastapi_service_refunds_once() -> None:
    copy_from_guide("api.py")
    run("""
        import api, httpx
        async def main():
            web = httpx.AsyncClient(transport=httpx.ASGITransport(api.app), base_url="http://api")
            async with api.lifespan(api.app):
                replies = await asyncio.gather(*(web.post("/orders/1/refund") for _ in range(10)))
            assert sorted(it.json()["new"] for it in replies) == [False] * 9 + [True]
        asyncio.run(main())
    """)


@pytest.fixture
def celery(database: None, project: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
    """Two prefork workers of the shop, whose locks have a lease of one second."""
    with open("redfence.toml", "a") as settings:
        settings.write("ttl = '1s'\n")
    copy_from_guide("shop.py")
    Path("freezing_shop.py").write_text(FREEZING_SHOP)
    Path("outcomes").touch()
    monkeypatch.setenv("CELERY_BROKER_URL", f"{NODES[0]}/2")
    run("""
        import redis, shop
        from django.core.management import call_command
        redis.Redis.from_url(os.environ["CELERY_BROKER_URL"]).flushdb()
        call_command("migrate")
        with shop.connection.schema_editor() as editor:
            editor.create_model(shop.Payment)
    """)
    options = ["--pool", "prefork", "--concurrency", "2", "--without-mingle", "--without-gossip"]
    command = [sys.executable, "-m", "celery", "--app", "freezing_shop", "worker", *options]
    with subprocess.Popen(command, start_new_session=True) as workers:
        try:
            yield
        finally:
            os.killpg(workers.pid, signal.SIGKILL)


def outcomes() -> list[str]:
    return Path("outcomes").read_text().splitlines()


@pytest.mark.usefixtures("celery")
@pytest.mark.parametrize(
    ("order", "refusal"),
    [(1, "StaleToken"), (2, "")],
    ids=["before its claim", "between its check and its write"],
)
def test_a_worker_that_is_stopped_past_its_lease_pays_once(order: int, refusal: str) -> None:
    def payments() -> int:
        with psycopg.connect() as connection:
            return connection.execute("SELECT FROM shop_payment").rowcount

    checkout = f"""
        import django.test, shop
        shop.settings.ALLOWED_HOSTS = ["testserver"]
        assert django.test.Client().post("/orders/{order}/pay").status_code == 202
    """
    frozen = Path(f"frozen-{order}")
    run(checkout)
    eventually(frozen.exists)
    run(checkout)
    eventually(lambda: payments() == 1)
    os.kill(int(frozen.read_text()), signal.SIGCONT)

    # The other worker may finish the retry before the stopped one has noted its refusal.
    eventually(lambda: len(outcomes()) >= 3 and outcomes().count(f"{order} SUCCESS NoneType") == 2)
    assert any(line.startswith(f"{order} RETRY {refusal}") for line in outcomes())
    assert payments() == 1


@pytest.mark.usefixtures("celery")
def test_a_time_limit_ends_a_wait_and_leaves_the_queue(client: Client) -> None:
    with client.mutex("order:3").lock():
        run("import shop; shop.pay.apply_async([3], soft_time_limit=3)")
        await_waiters(client, "order:3", 1)
        eventually(lambda: outcomes() == ["3 FAILURE SoftTimeLimitExceeded"])
        await_waiters(client, "order:3", 0)
    assert is_free(client, "order:3")
