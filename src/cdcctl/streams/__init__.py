"""The API of stateful jobs in Python. docs/python-jobs.md describes it.

This package travels with each job, into an environment that has PyFlink and not cdcctl. It imports nothing of cdcctl's.
"""

from cdcctl.streams.job import Job, Record, counter
from cdcctl.streams.values import Change

__all__ = ["Change", "Job", "Record", "counter"]
