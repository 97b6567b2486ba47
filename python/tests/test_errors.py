"""Settings, bad input, the exceptions and the log."""

import logging
import pickle
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

import pytest
from support import NODES, eventually

import redfence
from redfence import Client, Lease, LockLost, Misconfigured, Unavailable
from redfence.testing import Nodes


@pytest.mark.parametrize("ttl", [5, 5.0, timedelta(seconds=5), "5s"])
def test_a_time_setting_takes_every_form(prefix: str, ttl: float | timedelta | str) -> None:
    with Client(",".join(NODES), prefix=prefix, ttl=ttl).mutex("a").lock() as guard:
        assert 2 < guard.remaining() <= 5


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"max_tll": 5}, "max_tll"),
        ({"ttl": -1}, "ttl"),
        ({"ttl": True}, "ttl"),
        ({"ttl": "5"}, "unit"),
        ({"ttl": float("inf")}, "ttl"),
        ({"ttl": 3600}, "max_ttl"),
        ({"prefix": 5}, "prefix"),
        ({"password_file": Path("/no/such/file")}, "password_file"),
        ({"nodes": []}, "node"),
        ({"nodes": ["redis://:hunter2@a:port"]}, "port"),
    ],
)
def test_a_bad_setting_is_named_at_once(settings: dict[str, Any], cause: str) -> None:
    with pytest.raises(ValueError, match=cause) as raised:
        Client(**{"nodes": NODES, **settings})
    assert "hunter2" not in str(raised.value)


def test_the_typed_settings_are_those_of_the_library() -> None:
    with pytest.raises(ValueError) as raised:
        Client(NODES, unknown=1)  # type: ignore[call-arg]
    known = set(str(raised.value).partition("the keys are ")[2].split(", "))
    assert known - {"nodes", "dedicated_thread"} == set(redfence.Settings.__annotations__)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda it: it.mutex("").lock(), "name"),
        (lambda it: it.mutex("\ud800").lock(), "surrogate"),
        (lambda it: it.mutex_all("abc"), "list of names"),
        (lambda it: it.mutex_all([]).lock(), "name"),
        (lambda it: it.mutex("a").lock(-1), "zero or more"),
        (lambda it: it.mutex("a").lock(float("nan")), "zero or more"),
        (lambda it: it.mutex("a").with_lease(float("inf")).lock(), "max_ttl"),
        (lambda it: it.semaphore("a", 0).acquire(), "permits"),
        (lambda it: it.semaphore("a", -1).acquire(), "permits"),
        (lambda it: it.election("a").campaign("x" * 5000), "4096"),
        (lambda it: it.mutex("a").with_note("x" * 300).lock(), "256"),
        (lambda it: it.single_flight("", lambda: None, print), "name"),
        (lambda it: it.resume("nonsense"), "hand-off"),
        (lambda it: it.from_file("/no/such/file"), "/no/such/file"),
    ],
)
def test_bad_input_is_a_value_error(client: Client, call: Callable[..., None], cause: str) -> None:
    with pytest.raises(ValueError, match=cause):
        call(client)


@pytest.mark.parametrize("timeout", [True, "5s"])
def test_a_time_of_another_type_is_refused(client: Client, timeout: float) -> None:
    with pytest.raises(TypeError, match="seconds or a timedelta"):
        client.mutex("a").lock(timeout)


def test_an_endless_time_is_accepted(client: Client) -> None:
    with client.mutex("a").lock(float("inf")) as guard:
        client_waits = guard._native.lost(float("inf"))
    assert client_waits.wait(float("inf")) and client_waits.result() == "released"


def test_an_outage_names_the_nodes_even_after_pickling(redfence_nodes: Nodes) -> None:
    redfence_nodes.begin_outage()
    mutex = redfence_nodes.client().mutex("a")
    with pytest.raises(Unavailable) as raised:
        mutex.try_lock()
    copy = pickle.loads(pickle.dumps(raised.value))
    assert isinstance(copy, redfence.Error) and str(copy) == str(raised.value)
    assert "unreachable" in {cause.kind for cause in copy.causes}
    redfence_nodes.end_outage()
    mutex.lock().release()


def test_a_wrong_login_is_misconfigured_and_its_password_is_not_shown() -> None:
    client = Client([node.replace("//", "//nobody:hunter2@") for node in NODES])
    with pytest.raises(Misconfigured) as raised:
        client.mutex("a").lock()
    assert "hunter2" not in f"{raised.value!r} {raised.value.causes} {client!r}"


def test_events_reach_the_log(client: Client, caplog: pytest.LogCaptureFixture) -> None:
    caplog.set_level(logging.DEBUG, "redfence")
    with pytest.raises(LockLost), client.mutex("100%s").with_lease(Lease.fixed(0.5)).lock() as it:
        it.lost()

    def is_logged(level: int, start: str) -> bool:
        return any(
            (name, at) == ("redfence", level) and text.startswith(start) and "100%s" in text
            for name, at, text in caplog.record_tuples
        )

    eventually(lambda: is_logged(logging.DEBUG, "acquired"))
    eventually(lambda: is_logged(logging.WARNING, "lock lost"))
