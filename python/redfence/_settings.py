"""A client's keyword arguments. The Rust library judges them, as it does a file of settings."""

import json
import os
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Literal, TypeAlias, TypedDict

from . import _native

Seconds: TypeAlias = float | timedelta
Path: TypeAlias = str | os.PathLike[str]
TimeSetting: TypeAlias = Seconds | str | None


class Settings(TypedDict, total=False):
    """The keys of docs/settings.md. A time is seconds, a `timedelta`, or text such as `"30s"`."""

    nodes_file: Path | None
    password_file: Path | None
    prefix: str | None
    verbatim: bool | None
    max_ttl: TimeSetting
    restart_policy: Literal["default", "strict"] | None
    require_agreement: bool | None
    label: str | None
    share_process: bool | None
    node_timeout: TimeSetting
    connect_timeout: TimeSetting
    drift: float | None
    drift_margin: TimeSetting
    tls_ca: Path | None
    tls_cert: Path | None
    tls_key: Path | None
    ttl: TimeSetting
    fixed: bool | None
    max_hold: TimeSetting
    min_hold: TimeSetting
    renew_every: TimeSetting


def as_json(nodes: str | Iterable[str] | None, settings: Mapping[str, object]) -> str:
    """The settings as the native module reads them."""
    values = {"nodes": nodes if nodes is None or isinstance(nodes, str) else list(nodes)}
    return json.dumps(values | {key: _plain(key, value) for key, value in settings.items()})


def _plain(key: str, value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if Settings.__annotations__.get(key) == TimeSetting and isinstance(value, int | Seconds):
        try:
            return f"{round(_native.seconds(value) * 1e6)}us"
        except (TypeError, ValueError) as error:
            raise ValueError(f"bad value for {key}: {error}") from None
    return value
