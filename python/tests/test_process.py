"""Signals, the GIL, gevent, forks and the exit, each in an interpreter of its own."""

import signal
import subprocess
from subprocess import PIPE

import pytest
from support import PRELUDE, await_waiters, is_free, python, run

from redfence import Client

pytestmark = pytest.mark.usefixtures("project")


def test_an_interrupt_ends_a_wait_and_leaves_the_queue(client: Client) -> None:
    script = """
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            client.mutex("a").lock()
        except KeyboardInterrupt:
            print("interrupted")
            sys.stdin.read()
    """
    holder = client.mutex("a").lock()
    with subprocess.Popen(python(script), stdin=PIPE, stdout=PIPE, text=True) as waiter:
        await_waiters(client, "a", 1)
        waiter.send_signal(signal.SIGINT)
        assert waiter.stdout and waiter.stdout.readline() == "interrupted\n"
        await_waiters(client, "a", 0)
        holder.release()
        assert is_free(client, "a")
    assert waiter.returncode == 0


def test_a_lock_is_renewed_while_a_c_call_keeps_the_gil() -> None:
    run("""
        import ctypes
        with client.mutex("a").with_lease(2).lock() as guard:
            ctypes.PyDLL(None).sleep(3)
            assert guard.is_held()
    """)


def test_a_blocked_log_handler_costs_no_lock_and_does_not_hold_up_the_exit() -> None:
    run("""
        import logging
        class Stuck(logging.Filter):
            def filter(self, record):
                threading.Event().wait()
        logging.getLogger("redfence").addFilter(Stuck())
        logging.getLogger("redfence").setLevel("DEBUG")
        with client.mutex("a").with_lease(2).lock() as guard:
            assert guard.lost(2.5) is None
    """)


@pytest.mark.parametrize("patch", ["", "from gevent import monkey; monkey.patch_all()\n"])
def test_greenlets_yield_while_they_wait(patch: str) -> None:
    script = """
        import gevent
        tokens = []
        def work():
            with client.mutex("a").lock() as guard:
                tokens.append(guard.token)
                gevent.sleep(0.001)
                tokens.append(guard.token)
        def give_up():
            with client.mutex("a").lock(), gevent.Timeout(0.05, False):
                client.mutex("a").lock()
                sys.exit("a second holder")
        jobs = [gevent.spawn(give_up), *(gevent.spawn(work) for _ in range(50))]
        gevent.wait()
        assert all(job.successful() for job in jobs)
        assert tokens == sorted(tokens) and len(set(tokens)) == 50

        # As gunicorn starts a worker, with the parent's hub.
        if (child := gevent.fork()) == 0:
            gevent.spawn(work).get(timeout=20)
            sys.exit()
        gevent.spawn(work).get(timeout=20)
        assert os.waitpid(child, 0)[1] == 0
    """
    assert "Traceback" not in run(script, patch + PRELUDE).stderr


def test_a_child_reconnects_and_leaves_the_locks_of_its_parent_alone() -> None:
    run("""
        owner, free = client.owner(), client.mutex("b")
        with owner.mutex("a").lock() as guard:
            if (child := os.fork()) == 0:
                assert not guard.is_held() and guard.lost() == "forked"
                assert owner.mutex("a").try_lock() is None
                free.lock(20).release()
                asyncio.run(client.synchronized("b")(asyncio.sleep)(0))
                left_to_the_exit = free.lock(20)
                sys.exit()
            assert os.waitpid(child, 0)[1] == 0
            assert client.inspect("a")["holders"][0]["owner"] == guard.owner_id
            guard.extend(50)
            free.lock(10).release()
    """)


def test_a_fork_at_any_moment_of_the_first_calls_gives_a_child_that_works() -> None:
    run("""
        import logging
        logging.getLogger("redfence").setLevel("DEBUG")
        def in_child(work, *arguments):
            if (child := os.fork()) == 0:
                signal.alarm(20)
                work(*arguments)
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
        def cycle():
            client.mutex(str(os.getpid())).lock().release()
        def fork_amid_a_cycle(delay):
            threading.Thread(target=cycle).start()
            time.sleep(delay)
            in_child(cycle)
        for step in range(40):
            in_child(fork_amid_a_cycle, step * 0.0002)
    """)


def test_a_client_starts_no_thread_before_its_first_use() -> None:
    run('assert len(os.listdir("/proc/self/task")) == 1 if sys.platform == "linux" else True')


def test_the_exit_releases_what_is_held_and_waited_for(client: Client) -> None:
    script = """
        kept = client.mutex("kept").lock()
        client.lock("like redis-py").acquire()
        redfence.Client.from_file("redfence.toml").mutex("dropped").lock()
        def daemon(name):
            try:
                while True:
                    with client.mutex(name).lock():
                        started.release()
            except redfence.Error:
                pass
        started = threading.Semaphore(0)
        for name in ["kept", "busy", "busy"]:
            threading.Thread(target=daemon, args=[name], daemon=True).start()
        started.acquire()
    """
    for _ in range(5):
        assert "Traceback" not in run(script).stderr
        for name in ["kept", "like redis-py", "dropped", "busy"]:
            # Well within the lease of 30 s.
            client.mutex(name).lock(10).release()


def test_the_exit_does_not_wait_for_silent_nodes() -> None:
    run("""
        import socket
        silent = socket.create_server(("127.0.0.1", 0))
        lonely = redfence.Client(f"127.0.0.1:{silent.getsockname()[1]}", node_timeout=300)
        threading.Thread(target=lonely.mutex("a").lock, daemon=True).start()
        connection = silent.accept()
    """)


def test_memory_stays_flat_over_many_cycles() -> None:
    run("""
        import gc
        async def cycles(count):
            for number in range(count):
                await client.synchronized(f"a{number}")(asyncio.sleep)(0)
                client.mutex(f"b{number}").lock().release()
            gc.collect()
            return sys.getallocatedblocks()
        async def main():
            before = await cycles(50)
            assert await cycles(500) - before < 250
        asyncio.run(main())
    """)
