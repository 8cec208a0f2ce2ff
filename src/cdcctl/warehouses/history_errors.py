"""Why `--as-of` cannot answer, in the same words for every warehouse."""

from cdcctl.errors import CdcctlError, UsageError


def no_timestamp(moment: str) -> UsageError:
    return UsageError(
        f"'{moment}' is no timestamp.", "Write it as '2025-01-31 14:05:00+01'. Without an offset it is UTC."
    )


def no_history(label: str) -> CdcctlError:
    return CdcctlError(
        f"{label} has no history.", "Name a table that has a key in CDCCTL_HISTORY, and run `cdcctl up`."
    )


def unobserved(label: str, after: str | None, until: str) -> CdcctlError:
    span = f"was not observed from {after} until {until}" if after else f"begins at {until}"
    return CdcctlError(f"The history of {label} {span}.", "Choose another time. `_cdc.history_gaps` lists the gaps.")


def not_reached(label: str, reached: str) -> CdcctlError:
    return CdcctlError(
        f"The history of {label} reaches only until {reached}.", "Run `cdcctl wait`, or choose an earlier time."
    )
