"""PyIceberg, which only this warehouse needs. Unless it is installed, it is fetched at first use."""

import importlib.util
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

from cdcctl.errors import Unreachable
from cdcctl.runtimes.downloads import build_once, cache_folder
from cdcctl.settings import Settings
from cdcctl.value import digest

# The same as the extra in pyproject.toml. Delete manifests and transactions use parts that are not its public API.
REQUIREMENT = "pyiceberg[sql-sqlite]>=0.12,<0.13"


def _install(folder: Path) -> None:
    options = ("--quiet", "--disable-pip-version-check", "--target", str(folder))
    pip = subprocess.run(
        [sys.executable, "-m", "pip", "install", *options, REQUIREMENT], capture_output=True, text=True
    )
    if pip.returncode:
        raise Unreachable(
            f"Could not download PyIceberg: {pip.stderr.strip().splitlines()[-1]}",
            "Check the network, or install cdcctl with its extra, as `cdcctl[iceberg]`.",
        )


def load(settings: Settings) -> None:
    """Call it before importing a module that needs PyIceberg."""
    # Or AWS's libraries would probe for a cloud's metadata service.
    os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    if not all(map(importlib.util.find_spec, ("pyiceberg", "sqlalchemy"))):
        name = f"pyiceberg-{digest(REQUIREMENT, sysconfig.get_config_var('SOABI'))}"
        sys.path.append(str(build_once(cache_folder(settings) / "fetched" / name, _install)))
