"""The Kafka ACLs that a pipeline needs, and those of the Connect workers themselves."""

import shlex
from itertools import groupby

from cdcctl.runtimes.workload import Acl

TOPIC_OPERATIONS = ("Create", "Delete", "Describe", "DescribeConfigs", "Read", "Write")
GROUP_OPERATIONS = ("Delete", "Describe", "Read")
_TRANSACTION_OPERATIONS = ("Describe", "Write")


def of_pipeline(prefix: str, connect_group: str) -> list[Acl]:
    """Each ends in a separator, so that the ACLs of `shop` do not cover `shop2`."""
    return [
        Acl("topic", f"{prefix}.", TOPIC_OPERATIONS),
        Acl("topic", f"{prefix}-", TOPIC_OPERATIONS),
        Acl("group", f"{prefix}-", GROUP_OPERATIONS),
        Acl("group", f"connect-{prefix}-", GROUP_OPERATIONS),
        Acl("transactional-id", f"{prefix}-", _TRANSACTION_OPERATIONS),
        Acl("transactional-id", f"{connect_group}-{prefix}-", _TRANSACTION_OPERATIONS),
    ]


def of_workers(connect_group: str) -> list[Acl]:
    return [
        Acl("topic", f"{connect_group}-", ("Create", "Describe", "DescribeConfigs", "Read", "Write")),
        Acl("group", connect_group, ("Describe", "Read")),
        Acl("transactional-id", f"connect-cluster-{connect_group}", _TRANSACTION_OPERATIONS),
    ]


def arguments(acls: list[Acl]) -> list[str]:
    """For kafka-acls.sh: a line for each kind of resource."""
    lines = []
    for (resource, operations), alike in groupby(acls, lambda acl: (acl.resource, acl.operations)):
        words = [word for acl in alike for word in (f"--{resource}", acl.prefix)]
        words += [word for operation in operations for word in ("--operation", operation)]
        lines.append(shlex.join(["--resource-pattern-type", "prefixed", *words]))
    return lines
