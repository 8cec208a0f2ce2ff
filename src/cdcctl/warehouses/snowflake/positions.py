"""How much of each topic a query can see. That is less than has landed, by what no watermark covers yet."""

from cdcctl.topics.delivery import Delivery
from cdcctl.warehouses.snowflake.landings import Landing, Watermark
from cdcctl.warehouses.sources import TableSource


def lacks_history(landing: Landing, source: TableSource | None) -> bool:
    """Whether its history has yet to begin, or to be mended."""
    is_wanted = source is not None and source.history and landing.shown is not None and bool(landing.shown.key)
    return is_wanted and (landing.history is None or landing.history.unobserved_after is not None)


def visible(landing: Landing, published: Watermark, source: TableSource | None, *, audited_only: bool) -> Delivery:
    """A row that Snowflake rejected is passed like any other, so for `wait` only audited rows count."""
    delivery, generation = landing.delivery, landing.written
    if not landing.attached:
        return Delivery()
    if generation is None:
        return delivery
    is_staged = generation is landing.copying or generation.id not in published.serials
    if is_staged:
        serial = generation.landed if generation.ended_at is None or landing.output else generation.ended_at - 1
    else:
        serial = min(published.serial(generation), generation.audited if audited_only else generation.landed)
        if lacks_history(landing, source):
            serial = min(serial, max(generation.copied_at, generation.floor) - 1)
    if landing.output:
        return delivery.but(position=serial, staged=is_staged)
    widened = [column.source_name for column in generation.present if column.is_widened]
    return delivery.but(serial=serial, unshown=delivery.serial - serial, staged=is_staged, widened=widened)
