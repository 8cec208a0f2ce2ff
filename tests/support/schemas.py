"""A schema for each test, so that many can share a pipeline."""

import re
from contextlib import contextmanager


@contextmanager
def own_schema(request, source, database="postgres"):
    name = re.sub(r"\W+", "_", request.node.name.lower()).removeprefix("test_")[-50:].strip("_0123456789")
    source.sql(f"CREATE SCHEMA {name}", database)
    yield name
    source.sql(f"DROP SCHEMA {name} CASCADE", database)
