"""What a Python job's processes have on their path: its files, cdcctl's API, and what that tells them."""

import json
from collections.abc import Mapping
from pathlib import Path

import cdcctl
from cdcctl.folder.jobs import PythonCode
from cdcctl.streams.services import CONTEXT

FOLDER = "cdcctl-job"
# The job's own name may be no module's, or that of one of Python's.
MODULE = "cdcctl_job"


def api_files() -> dict[str, str]:
    package = Path(cdcctl.__file__).parent
    paths = [package / "__init__.py", *sorted(package.glob("streams/*.py"))]
    return {str(path.relative_to(package.parent)): path.read_text() for path in paths}


def files(code: PythonCode, context: Mapping[str, object]) -> dict[str, str]:
    """By their paths, which start with FOLDER."""
    main = code.files[code.main.file]
    # Under its own name only if that is asked for, since a job called queue.py would hide Python's.
    stem = Path(code.main.file).stem
    is_imported = any(
        f"import {stem}" in text or f"from {stem} " in text for text in code.files.values() if text != main
    )
    own = {name: text for name, text in code.files.items() if name != code.main.file or is_imported}
    given = {f"{MODULE}.py": main, **api_files(), f"cdcctl/streams/{CONTEXT}": json.dumps(context)}
    return {f"{FOLDER}/{name}": text for name, text in (own | given).items()}


def write(folder: Path, texts: Mapping[str, str]) -> None:
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
