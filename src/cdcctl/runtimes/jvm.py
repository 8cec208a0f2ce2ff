"""How each service's JVM is tuned."""

from pathlib import Path

# For services that mostly wait: a quick start and a small heap matter more than peak speed.
LIGHT = ("-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")
# Ten times the usual counts. Code that runs for each record passes them at once, and the costly compiler
# leaves alone what runs only at the start, or a few times a second.
_HOT_CODE_ONLY = (
    "-XX:Tier4InvocationThreshold=50000",
    "-XX:Tier4MinInvocationThreshold=6000",
    "-XX:Tier4CompileThreshold=150000",
    "-XX:Tier4BackEdgeThreshold=400000",
)
# Each of Flink's actor systems would wake a hundred times a second.
_SLOW_TICKS = "-Dpekko.scheduler.tick-duration=100ms"

KAFKA = ("-XX:+UseSerialGC", *_HOT_CODE_ONLY)
# A poll's records fit among the survivors, and so do not pile up in the old generation.
CONNECT = (*KAFKA, "-Xmn192m", "-Xms256m", "-XX:SurvivorRatio=2", "-XX:TargetSurvivorRatio=90")
JOB_MANAGER = (*LIGHT, _SLOW_TICKS)
TASK_MANAGER = (*KAFKA, _SLOW_TICKS)


def archiving(file: Path) -> list[str]:
    """The JVM writes the file as it ends, and passes over one that is missing, damaged or of other jars."""
    return [
        "-XX:+IgnoreUnrecognizedVMOptions",
        "-XX:+UnlockDiagnosticVMOptions",
        "-XX:+AllowArchivingWithJavaAgent",
        "-XX:+AutoCreateSharedArchive",
        "-XX:+VerifySharedSpaces",
        f"-XX:SharedArchiveFile={file}",
        "-Xlog:disable",
    ]
