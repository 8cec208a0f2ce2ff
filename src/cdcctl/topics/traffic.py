"""How many changes have reached the warehouse, and how long each took to get there."""

from collections import Counter
from collections.abc import Collection

from cdcctl.value import Value

LATENCY_BOUNDS = (0.025, 0.05, 0.1, 0.15, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 1800.0)
LATENCY_STEP = 1.05


class Traffic(Value):
    """What has been applied from one topic since its reader started."""

    # By insert, update, delete, truncate and copy.
    operations: dict[str, int] = {}
    # From a change's commit in the source to its commit here: how many took at most each of LATENCY_BOUNDS,
    # then how many there were in all. Copied rows have no latency.
    latency_counts: list[int] = [0] * (len(LATENCY_BOUNDS) + 1)
    latency_seconds: float = 0
    # How many took each whole power of LATENCY_STEP in milliseconds, rounded down.
    # The bounds are too wide for a quantile.
    latency_powers: dict[int, int] = {}

    @property
    def copied(self) -> int:
        return self.operations.get("copy", 0)

    @property
    def changes(self) -> int:
        return sum(self.operations.values()) - self.copied


def total(traffic: Collection[Traffic]) -> Traffic:
    kinds, powers = {kind for each in traffic for kind in each.operations}, Counter[int]()
    for each in traffic:
        if each.latency_powers:
            powers.update(each.latency_powers)
    return Traffic(
        operations={kind: sum(each.operations.get(kind, 0) for each in traffic) for kind in kinds},
        latency_counts=[sum(counts) for counts in zip(*(t.latency_counts for t in [Traffic(), *traffic]), strict=True)],
        latency_seconds=sum(each.latency_seconds for each in traffic),
        latency_powers=powers,
    )
