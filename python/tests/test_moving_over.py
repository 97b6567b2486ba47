"""The methods of redis-py's `Lock`, and the keys that the guide gives for other libraries."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pottery
import pytest
import redis
from support import NODES, PATIENCE, eventually, in_event_loop, is_free, run

import redfence
from redfence import Client, LockLost, Timeout
from redfence.testing import Nodes


def test_a_lock_has_the_methods_of_redis_py(client: Client, other: Client) -> None:
    lock, rival = client.lock("a", timeout=10), other.lock("a", blocking_timeout=1)
    assert not lock.locked() and lock.acquire()
    assert lock.owned() and rival.locked() and not rival.owned()
    assert not rival.acquire(blocking=False) and not rival.acquire()
    with pytest.raises(Timeout), rival:
        pass
    assert lock.reacquire() and lock.guard.remaining() <= 10
    assert lock.extend(20) and 20 < lock.guard.remaining() <= 30
    assert lock.extend(40, replace_ttl=True) and 30 < lock.guard.remaining() <= 40
    lock.release()
    with pytest.raises(LockLost):
        lock.release()
    with rival, pytest.raises(ValueError, match="no timeout"):
        rival.extend(5)


def test_a_lock_outlives_its_object_until_its_timeout(client: Client, other: Client) -> None:
    assert client.lock("long", timeout=50).acquire() and client.lock("short", 0.5).acquire()
    eventually(lambda: is_free(other, "short"))
    assert not is_free(other, "long")


@pytest.mark.parametrize("thread_local", [True, False])
def test_only_a_shared_lock_is_owned_by_other_threads(client: Client, thread_local: bool) -> None:
    with client.lock("a", thread_local=thread_local) as lock, ThreadPoolExecutor() as pool:
        assert pool.submit(lock.owned).result() != thread_local


@in_event_loop
async def test_an_async_lock_has_them_too(async_client: redfence.asyncio.Client) -> None:
    lock = async_client.lock("a", timeout=10)
    assert await lock.acquire() and await lock.owned() and await lock.locked()
    assert not await async_client.lock("a").acquire(blocking=False)
    assert await lock.reacquire() and await lock.extend(20) and lock.guard.remaining() > 20
    await lock.release()
    assert not await lock.owned()


@in_event_loop
async def test_a_late_task_does_not_release_the_next_ones_hold(redfence_nodes: Nodes) -> None:
    lock = redfence_nodes.async_client().lock("a")
    has_entered, may_leave = asyncio.Event(), asyncio.Event()

    async def follow() -> None:
        async with lock:
            has_entered.set()
            await may_leave.wait()
            assert await lock.owned()

    with pytest.raises(LockLost):
        async with lock:
            redfence_nodes.revoke("a")
            await lock.guard.lost()
            follower = asyncio.create_task(follow())
            await has_entered.wait()
    may_leave.set()
    await follower


def test_pottery_and_redfence_exclude_each_other(prefix: str) -> None:
    masters = {redis.Redis.from_url(node) for node in NODES}
    old, new = pottery.Redlock(key=prefix, masters=masters), Client(NODES, prefix="redlock:")
    new.init()
    with old:
        assert not is_free(new, prefix)
    with new.mutex(prefix).lock(PATIENCE):
        assert not old.acquire(blocking=False)


@pytest.mark.usefixtures("project")
def test_redis_py_and_django_redis_have_the_keys_that_the_guide_gives() -> None:
    run(f"""
        import redis, uuid
        from django.conf import settings
        from django.core.cache import cache
        # Another database is a set of nodes of its own.
        url, name = "{NODES[0]}/1", uuid.uuid4().hex
        backend = dict(BACKEND="django_redis.cache.RedisCache", LOCATION=url)
        settings.configure(CACHES=dict(default=backend))
        assert cache.make_key("") == ":1:"
        for old, prefix in [(redis.Redis.from_url(url), ""), (cache, ":1:")]:
            new = redfence.Client(url, prefix=prefix)
            new.init()
            with old.lock(name, timeout=10):
                assert not new.lock(name).acquire(blocking=False)
            with new.lock(name, timeout=10):
                assert not old.lock(name).acquire(blocking=False)
    """)
