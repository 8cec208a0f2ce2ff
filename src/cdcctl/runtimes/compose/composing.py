"""`compose`: the pipeline's Compose project, for people to read and drive themselves."""

from cdcctl.errors import Unreachable, UsageError
from cdcctl.runtimes.base import Runtime
from cdcctl.runtimes.compose.project import Project
from cdcctl.runtimes.compose.runtime import ComposeRuntime


def project(runtime: Runtime) -> Project:
    if not isinstance(runtime, ComposeRuntime):
        raise UsageError(
            "This pipeline does not run under Docker Compose.",
            "Start one that does in another folder, with `cdcctl up --runtime compose`.",
        )
    if not runtime.project.file.exists():
        raise Unreachable("This pipeline has no Compose file yet.", "Run `cdcctl up`.")
    return runtime.project
