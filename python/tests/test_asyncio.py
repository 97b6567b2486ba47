"""The asyncio client."""

import asyncio
import gc
import os
import random

import pytest
import uvloop
from support import PATIENCE, await_waiters, in_event_loop, is_free

import redfence
from redfence import Lease, LockLost, Timeout
from redfence.asyncio import Client


@in_event_loop
async def test_handlers_on_one_name_take_turns_in_one_loop(async_client: Client) -> None:
    tokens = []

    async def handle() -> None:
        async with async_client.mutex("a").lock() as guard:
            tokens.append(guard.token)
            await asyncio.sleep(0.001)
            tokens.append(guard.token)

    await asyncio.gather(*(handle() for _ in range(100)))
    assert tokens == sorted(tokens) and len(set(tokens)) == 100


@in_event_loop
async def test_a_thousand_tasks_hold_distinct_names(async_client: Client) -> None:
    guards = await asyncio.gather(*(async_client.mutex(f"{it}").lock() for it in range(1000)))
    assert all(guard.is_held() for guard in guards)
    await asyncio.gather(*(guard.release() for guard in guards))


@in_event_loop
async def test_every_kind_is_awaited(async_client: Client) -> None:
    writer = await async_client.rwlock("a").write()
    assert await async_client.rwlock("a").try_read() is None
    async with await writer.downgrade() as reader:
        await reader.extend(50)
        handoff = await reader.detach()
    async with async_client.resume(handoff):
        assert (await async_client.inspect("a"))["held"]
    async with async_client.semaphore("b", 1).acquire() as permit:
        assert permit.permit == 0
        with pytest.raises(Timeout):
            await async_client.semaphore("b", 1).acquire(0)
    election = async_client.election("c")
    async with election.campaign("here") as guard:
        assert await anext(election.observe()) == await election.leader() == ("here", guard.token)
    assert (await async_client.status())["has_quorum"]


@in_event_loop
async def test_a_cancelled_wait_leaves_the_queue(
    async_client: Client, other: redfence.Client
) -> None:
    with other.mutex("a").lock():
        waiter = asyncio.create_task(async_client.mutex("a").lock())
        await asyncio.to_thread(await_waiters, other, "a", 1)
        waiter.cancel()
        with pytest.raises(asyncio.CancelledError):
            await waiter
        await_waiters(other, "a", 0)
    assert is_free(other, "a")


@in_event_loop
async def test_cancelling_at_any_moment_leaves_nothing_held(async_client: Client) -> None:
    async def cycle() -> None:
        async with async_client.mutex("a").lock():
            await asyncio.sleep(0)

    # Kept, so that it is not the collector that releases what they have won.
    outcomes = []
    for _ in range(300):
        task = asyncio.create_task(cycle())
        await asyncio.sleep(random.choice([0, 0.0001, 0.001, 0.002]))
        task.cancel()
        outcomes += [task, *await asyncio.gather(task, return_exceptions=True)]
    await (await async_client.mutex("a").lock(PATIENCE)).release()


@in_event_loop
async def test_a_lock_won_just_before_its_task_is_cancelled_is_released(
    async_client: Client, other: redfence.Client
) -> None:
    waiter = asyncio.create_task(async_client.mutex("a").lock())
    await asyncio.sleep(0)
    # This blocks the loop, so the task cannot learn that it has won.
    while not other.inspect("a")["held"]:
        pass
    waiter.cancel()
    with pytest.raises(asyncio.CancelledError) as kept_with_its_frames:
        await waiter
    other.mutex("a").lock(PATIENCE).release()
    assert kept_with_its_frames.traceback


@in_event_loop
async def test_a_loss_can_cancel_the_work(async_client: Client) -> None:
    brief = async_client.mutex("a").with_lease(Lease.fixed(0.5))
    with pytest.raises(LockLost):
        async with brief.lock() as guard:
            work = asyncio.create_task(asyncio.sleep(PATIENCE))
            guard.on_lost(work.cancel)
            await asyncio.wait([work])
            assert work.cancelled() and await guard.lost() == "expired"


@in_event_loop
async def test_either_client_synchronizes_a_coroutine(
    async_client: Client, client: redfence.Client
) -> None:
    inside = 0

    async def work() -> int:
        nonlocal inside
        inside += 1
        await asyncio.sleep(0.005)
        inside -= 1
        return inside

    calls = [it.synchronized("a")(work)() for it in (client, async_client) for _ in range(5)]
    assert await asyncio.gather(*calls) == [0] * 10


@in_event_loop
async def test_another_task_takes_over_a_cancelled_flight(async_client: Client) -> None:
    stored: dict[str, int] = {}
    tokens: list[int] = []
    has_begun = asyncio.Event()

    async def lookup() -> int | None:
        return stored.get("a")

    async def compute(guard: redfence.asyncio.Guard) -> int:
        tokens.append(guard.token)
        has_begun.set()
        await asyncio.sleep(PATIENCE if len(tokens) == 1 else 0)
        return stored.setdefault("a", guard.token)

    first = asyncio.create_task(async_client.single_flight("a", lookup, compute))
    await has_begun.wait()
    others = asyncio.gather(*(async_client.single_flight("a", lookup, compute) for _ in range(20)))
    first.cancel()
    assert set(await others) == set(tokens[1:]) and len(tokens) == 2


def test_a_client_serves_one_loop_after_another_and_leaks_no_socket(async_client: Client) -> None:
    async def cycle() -> None:
        await async_client.status()
        async with async_client.mutex("a").lock():
            pass

    def open_files() -> int:
        gc.collect()
        return len(os.listdir("/dev/fd"))

    uvloop.run(cycle())
    before = open_files()
    for _ in range(20):
        asyncio.run(cycle())
        uvloop.run(cycle())
    assert open_files() <= before
