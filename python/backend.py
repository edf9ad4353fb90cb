"""The build backend: maturin, after building the command so that the wheel installs it too.

The command is the native executable rather than a Python entry point, which would add its start-up
time, and change the signals and the locale that a profiled program inherits.
"""

import json
import shutil
import subprocess
from pathlib import Path
from typing import Any

import maturin
from maturin import (  # noqa: F401
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
    prepare_metadata_for_build_wheel,
)

SCRIPTS = Path(__file__).parent / "data/scripts"
# Every one of maturin's hooks wants it to exist.
SCRIPTS.mkdir(parents=True, exist_ok=True)


def _build_command(settings: dict[str, Any] | None) -> None:
    arguments = maturin.get_maturin_pep517_args(settings)
    profile = arguments[arguments.index("--profile") + 1] if "--profile" in arguments else "release"
    build = ["cargo", "build", "-p", "kernscope-cli", "--profile", profile]
    messages = subprocess.check_output([*build, "--message-format", "json-render-diagnostics"])
    [command] = filter(None, (json.loads(line).get("executable") for line in messages.splitlines()))
    shutil.copy(command, SCRIPTS)


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    _build_command(config_settings)
    return str(maturin.build_wheel(wheel_directory, config_settings, metadata_directory))


def build_editable(
    wheel_directory: str,
    config_settings: dict[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    _build_command(config_settings)
    return str(maturin.build_editable(wheel_directory, config_settings, metadata_directory))
