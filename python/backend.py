"""The build backend: maturin's, with the `redfence` command added to the wheel.

maturin builds either a module or a program. So this builds the program, and puts it where maturin
looks for a wheel's scripts.
"""

import json
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import maturin  # type: ignore[import-untyped]
from maturin import build_sdist, get_requires_for_build_wheel

__all__ = ["build_editable", "build_sdist", "build_wheel", "get_requires_for_build_wheel"]

Config = Mapping[str, str] | None


@contextmanager
def command_in_place(config: Config) -> Iterator[None]:
    options = maturin.get_maturin_pep517_args(config)
    profile = options[options.index("--profile") + 1] if "--profile" in options else "release"
    # Naming both packages gives the dependencies the features that the module's build will ask for.
    cargo = [
        "cargo",
        "build",
        "--locked",
        "-p",
        "redfence",
        "-p",
        "redfence-python",
        "--bin",
        "redfence",
        "--profile",
    ]
    cargo += [profile, "--message-format=json-render-diagnostics"]
    messages = subprocess.run(cargo, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    [program] = filter(None, (json.loads(line).get("executable") for line in messages))
    scripts = Path("redfence._native.data/scripts")
    scripts.mkdir(parents=True, exist_ok=True)
    try:
        shutil.copy(program, scripts)
        yield
    finally:
        shutil.rmtree(scripts.parent)


def build_wheel(
    wheel_directory: str, config_settings: Config = None, metadata_directory: str | None = None
) -> str:
    with command_in_place(config_settings):
        return str(maturin.build_wheel(wheel_directory, config_settings, metadata_directory))


def build_editable(
    wheel_directory: str, config_settings: Config = None, metadata_directory: str | None = None
) -> str:
    with command_in_place(config_settings):
        return str(maturin.build_editable(wheel_directory, config_settings, metadata_directory))
