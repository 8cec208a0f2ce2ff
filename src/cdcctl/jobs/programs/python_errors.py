"""Finds a Python error, and its line in the job's own files, in what Flink or Python printed."""

import re
from pathlib import Path

from cdcctl.clients.http import root_cause
from cdcctl.folder.jobs import Job, PythonCode
from cdcctl.jobs.dialect.sql_text import Mistake
from cdcctl.jobs.programs.code_folders import FOLDER, MODULE

_TRACEBACK = re.compile(r"Traceback \(most recent call last\):\n((?:  .*\n)+)(\S.*)")
_OWN_FRAME = re.compile(rf'File "(?:[^"]*/)?{FOLDER}/(?!cdcctl/)([^"]+)", line (\d+)')
_PASSING = re.compile(r"Connect(ion)?\w*Error|Timeout|Throttl|ThroughputExceeded")
_FIXES = {
    "ModuleNotFoundError": "Name its package in `dependencies`, in a `# /// script` block at the top of the job's file."
}


def _last(trace: str) -> tuple[str, str] | None:
    """The frames and the message. An error that is raised while another is handled comes after it."""
    found = _TRACEBACK.findall(trace)
    return next((each for each in reversed(found) if _OWN_FRAME.search(each[0])), found[-1] if found else None)


def is_passing(trace: str) -> bool | None:
    """None if it holds no Python error."""
    return bool(_PASSING.search(error[1])) if (error := _last(trace)) else None


def mistake(job: Job, trace: str) -> Mistake | None:
    if not isinstance(job.program, PythonCode) or not (error := _last(trace)):
        return None
    frames, message = error
    file, line = job.file, None
    for name, number in _OWN_FRAME.findall(frames)[-1:]:
        file, line = job.file if name == f"{MODULE}.py" else str(Path(job.file).parent / name), int(number)
    if "py4j" in message or "pyflink.util.exceptions" in message:
        message = root_cause(trace[trace.rindex(message) :].partition(": ")[2].replace("\n: ", "\nCaused by: "))
    fix = _FIXES.get(message.partition(":")[0], "Correct it, and submit the file again.")
    return Mistake(file, line, f"{message[:500].rstrip(' .')}.", fix)
