"""Each kind of lock, through the plain client."""

import queue
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from support import PATIENCE, eventually, is_free

from redfence import Client, Guard, Leader, Lease, LockLost, Shutdown, Timeout


def test_a_mutex_excludes_and_its_tokens_rise(client: Client, other: Client) -> None:
    with client.mutex("a").lock() as first:
        assert first.is_held() and 0 < first.remaining() <= 30
        assert other.mutex("a").try_lock() is None
        with pytest.raises(Timeout, match="a"):
            other.mutex("a").lock(timeout=timedelta(seconds=1))
        assert other.inspect("a")["holders"][0]["owner"] == first.owner_id
    assert not first.is_held() and first.remaining() == 0
    with other.mutex("a").lock(timeout=PATIENCE) as second:
        assert second.token > first.token


def test_threads_take_turns(client: Client) -> None:
    mutex, tokens = client.mutex("a"), []

    def work(_: int) -> None:
        with mutex.lock() as guard:
            tokens.append(guard.token)
            time.sleep(0.001)
            tokens.append(guard.token)

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(work, range(100)))
    assert tokens == sorted(tokens) and len(set(tokens)) == 100


def test_several_names_are_held_together(client: Client, other: Client) -> None:
    with client.mutex_all(name for name in ["b", "a"]).lock() as guard:
        assert guard.names == ["a", "b"]
        assert not is_free(other, "a") and not is_free(other, "b")


def test_readers_share_and_a_writer_downgrades(client: Client, other: Client) -> None:
    writer = client.rwlock("a").write()
    assert other.rwlock("a").try_read() is None
    with writer.downgrade() as reader, other.rwlock("a").read(PATIENCE):
        assert reader.token == writer.token and not writer.is_held()
        assert other.rwlock("a").try_write() is None


def test_a_semaphore_has_numbered_permits(client: Client) -> None:
    semaphore = client.semaphore("a", 2)
    with semaphore.acquire() as first, semaphore.acquire() as second:
        assert {first.permit, second.permit} == {0, 1}
        assert semaphore.try_acquire() is None


def test_an_election_shows_its_leader(client: Client, other: Client) -> None:
    changes = other.election("a").observe()
    assert next(changes) is None
    with client.election("a").campaign("here") as guard:
        assert next(changes) == other.election("a").leader() == Leader("here", guard.token)
        assert other.election("a").try_campaign("there") is None
    assert next(changes) is None


def test_an_owner_reenters(client: Client) -> None:
    owner = client.owner()
    with owner.mutex("a").lock() as outer:
        with owner.rwlock("a").read(0) as inner:
            assert inner.token == outer.token
        assert client.owner().mutex("a").try_lock() is None


def test_a_detached_lock_is_resumed_once(client: Client, other: Client) -> None:
    with client.mutex("a").lock() as guard:
        handoff = guard.detach()
    assert not is_free(other, "a")
    with other.resume(handoff) as resumed:
        assert resumed.token > guard.token
        with pytest.raises(LockLost):
            client.resume(handoff)


def test_a_refused_detach_keeps_the_lock(client: Client) -> None:
    semaphore = client.semaphore("a", 1)
    with semaphore.acquire() as permit:
        with pytest.raises(ValueError, match="is held as before"):
            permit.detach()
        assert permit.is_held() and semaphore.try_acquire() is None
    semaphore.acquire(PATIENCE).release()


def test_a_note_shows_to_those_who_look_or_wait(client: Client, other: Client) -> None:
    with client.mutex("a").with_note("refund 7").with_lease(20).lock() as guard:
        [holder] = other.inspect("a")["holders"]
        assert (holder["note"], holder["token"]) == ("refund 7", guard.token)
        with pytest.raises(Timeout) as raised:
            other.mutex("a").lock(1)
        assert "refund 7" in str(raised.value.holder)


def test_one_caller_computes_for_all(client: Client, other: Client) -> None:
    computed: list[int] = []

    def compute(guard: Guard) -> int:
        time.sleep(0.1)
        assert guard.is_held()
        computed.append(0)
        return 0

    def ask(caller: Client) -> int:
        return caller.single_flight("a", lambda: next(iter(computed), None), compute)

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(ask, [client, other] * 8)) == [0] * 16
    assert computed == [0]


def test_a_flight_that_fails_frees_its_lock_even_if_its_guard_is_kept(client: Client) -> None:
    kept: list[Guard] = []

    def fail(guard: Guard) -> None:
        kept.append(guard)
        raise KeyError

    with pytest.raises(KeyError):
        client.single_flight("a", lambda: None, fail)
    client.mutex("a").lock(PATIENCE).release()
    assert not kept[0].is_held()
    client.single_flight("a", lambda: None, kept.append)
    assert len(kept) == 2 and is_free(client, "a")


def test_a_fixed_lease_is_extended(client: Client) -> None:
    with client.mutex("a").with_lease(Lease.fixed(5)).lock() as guard:
        assert guard.remaining() <= 5
        guard.extend(50)
        assert guard.remaining() > 30
    with pytest.raises(LockLost, match="released"):
        guard.extend(50)


def test_a_loss_is_signalled_and_raised_at_the_end_of_the_block(client: Client) -> None:
    told: queue.Queue[str] = queue.Queue()
    brief = client.mutex("a").with_lease(Lease.fixed(0.5))
    with pytest.raises(LockLost) as raised, brief.lock() as guard:
        guard.on_lost(told.put)
        assert guard.lost() == "expired"
    assert raised.value.reason == told.get(timeout=PATIENCE) == "expired"
    guard.release()


def test_a_release_is_no_loss(client: Client) -> None:
    told: list[str] = []
    with client.mutex("a").lock() as guard:
        guard.on_lost(told.append)
        assert guard.lost(timeout=0.01) is None
    assert guard.lost() == "released"
    assert is_free(client, "a") and told == []


def test_a_loss_does_not_hide_the_error_of_the_block(client: Client) -> None:
    with pytest.raises(KeyError), client.mutex("a").lock():
        client.shutdown()
        raise KeyError
    with pytest.raises(Shutdown):
        client.mutex("a").lock()


def test_draining_waits_for_holders(client: Client) -> None:
    with client.mutex("a").lock(), pytest.raises(Timeout):
        client.drain(0.05)
    client.drain(PATIENCE)


def test_a_forgotten_guard_is_released_with_a_warning(
    client: Client, caplog: pytest.LogCaptureFixture
) -> None:
    client.mutex("a").lock()
    client.mutex("a").lock(PATIENCE).release()
    eventually(lambda: "nothing refers to its guard" in caplog.text)


def test_synchronized_names_its_lock_after_the_arguments(client: Client, other: Client) -> None:
    @client.synchronized(lambda order: f"order:{order}", timeout=0)
    def is_locked(order: int) -> bool:
        return not is_free(other, f"order:{order}")

    assert is_locked(1) and is_locked(order=2)
    with other.mutex("order:3").lock(), pytest.raises(Timeout):
        is_locked(3)


def test_synchronized_refuses_work_that_would_run_after_the_release(client: Client) -> None:
    def generator() -> Iterator[int]:
        yield 1

    async def coroutine() -> None: ...

    with pytest.raises(ValueError, match="generator"):
        client.synchronized("a")(generator)
    with pytest.raises(ValueError, match="coroutine"):
        client.synchronized("a")(lambda: coroutine())().close()
