"""The example jobs, and the tables that they add to the demo."""

from cdcctl import assets
from cdcctl.clients import postgres
from cdcctl.errors import UsageError
from cdcctl.jobs import job_control
from cdcctl.keeper import control
from cdcctl.lifecycle.pipeline import Pipeline
from cdcctl.source.connecting import connect_to_source

TARGET_DATABASE = "shipping"
_WRITES_TO_TARGET = "shipments_jdbc"


def summaries() -> dict[str, str]:
    """By name: the comment with which each example starts."""
    paths = sorted((assets.ROOT / "sql" / "examples").glob("*.sql"))
    return {path.stem: _text(path.stem).partition("\n")[0].removeprefix("-- ") for path in paths}


def _text(name: str) -> str:
    return assets.text(f"sql/examples/{name}.sql")


def draft(wanted: str) -> job_control.Draft:
    name = wanted.lower().replace("-", "_")
    if name not in summaries():
        raise UsageError(f"There is no example {wanted}.", f"The examples are {', '.join(summaries())}.")
    return job_control.draft(_text(name), f"{name}.sql", name)


def prepare(pipeline: Pipeline, names: list[str]) -> None:
    pipeline.home.require_demo("`flink example`")
    with connect_to_source(pipeline.home, plain=True) as shop:
        if not postgres.value(shop, "SELECT to_regclass('public.shipments')"):
            shop.execute(assets.text("sql/demo/shipments.sql"))
        if _WRITES_TO_TARGET in names and _WRITES_TO_TARGET not in pipeline.home.config.read().jobs:
            if not postgres.value(shop, "SELECT 1 FROM pg_database WHERE datname = %s", TARGET_DATABASE):
                shop.execute(f"CREATE DATABASE {TARGET_DATABASE}")
            with postgres.connect(pipeline.home.source_parameters | {"dbname": TARGET_DATABASE}, plain=True) as target:
                target.execute(assets.text("sql/demo/shipping.sql"))
    if missing := [name for name in ("shipments", "orders") if not pipeline.home.selection.follows("public", name)]:
        control.follow(pipeline.home, [f"public.{name}" for name in missing], wanted=True)
