"""Traffic for the demo shop."""

import random
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import psycopg

from cdcctl.clients import postgres
from cdcctl.errors import CdcctlError, Unreachable
from cdcctl.lifecycle.pipeline import Pipeline

APPLICATION = "shop"
_NEW = """
    INSERT INTO public.orders (customer_id, product_id, quantity, total_amount)
    SELECT %s, product_id, q, q * price FROM public.products, (SELECT %s::int AS q) AS wanted WHERE product_id = %s
    RETURNING order_id, total_amount"""
_SETTLE = "UPDATE public.orders SET status = %s, updated_at = localtimestamp WHERE order_id = %s"
_DELETE = "DELETE FROM public.orders WHERE order_id = %s"
_REMEMBERED_ORDERS = 100_000


def as_application(pipeline: Pipeline) -> postgres.Connection:
    pipeline.home.require_running()
    return postgres.connect(pipeline.home.source_parameters, plain=True, application_name=APPLICATION)


@dataclass
class Traffic:
    counts: Counter[str] = field(default_factory=Counter)
    seconds: float = 0

    @property
    def rate(self) -> float:
        return self.counts.total() / self.seconds if self.seconds else 0


class Shop:
    """Writes one change at a time: 60% new orders, 30% completed or cancelled, 10% deletes."""

    def __init__(self, connection: postgres.Connection, seed: int | None) -> None:
        self._connection = connection
        self._random = random.Random(seed)
        # Each commit would otherwise wait for the disk, which caps the rate.
        connection.execute("SET synchronous_commit = off")
        self._customers = self._ids("SELECT customer_id FROM public.customers")
        self._products = self._ids("SELECT product_id FROM public.products")
        self._pending = self._ids("SELECT order_id FROM public.orders WHERE status = 'pending'")
        self._settled = self._ids("SELECT order_id FROM public.orders WHERE status <> 'pending'")
        if not (self._customers and self._products):
            raise CdcctlError(
                "The demo has no customers or no products to make orders of.", "Insert some with `cdcctl source shell`."
            )

    def _ids(self, select: str) -> list[int]:
        return [id_ for (id_,) in self._connection.execute(f"{select} ORDER BY 1 DESC LIMIT {_REMEMBERED_ORDERS}")]

    def _take(self, orders: list[int]) -> int:
        place = self._random.randrange(len(orders))
        orders[place], orders[-1] = orders[-1], orders[place]
        return orders.pop()

    def _keep(self, orders: list[int], order: int) -> None:
        if len(orders) >= _REMEMBERED_ORDERS:
            self._take(orders)
        orders.append(order)

    def change(self) -> tuple[str, str]:
        """Returns the kind of change, and a line that tells of it."""
        draw, choose = self._random.random(), self._random.choice
        if 0.6 <= draw < 0.9 and self._pending:
            order, status = self._take(self._pending), "completed" if self._random.random() < 0.8 else "cancelled"
            self._connection.execute(_SETTLE, [status, order])
            self._keep(self._settled, order)
            return "update", f"order {order} {status}"
        if draw >= 0.9 and (self._pending or self._settled):
            order = self._take(choose([orders for orders in (self._pending, self._settled) if orders]))
            self._connection.execute(_DELETE, [order])
            return "delete", f"order {order} deleted"
        quantity, product = self._random.randint(1, 5), choose(self._products)
        made = self._connection.execute(_NEW, [choose(self._customers), quantity, product]).fetchone()
        if made is None:
            self._products.remove(product)
            return self.change()
        self._keep(self._pending, made[0])
        return "insert", f"order {made[0]}: {quantity} of product {product}, for {made[1]}"


def load(
    pipeline: Pipeline,
    rate: float,
    duration: float | None,
    seed: int | None,
    stop: threading.Event,
    tell: Callable[[str, str, Traffic], None] = lambda *_: None,
) -> Traffic:
    """Each change has its own moment, counted from the start, so a slow one does not lower the rate."""
    traffic = Traffic()
    try:
        with as_application(pipeline) as connection:
            shop, started = Shop(connection, seed), time.monotonic()
            while True:
                due = traffic.counts.total() / rate
                over = duration is not None and (due >= duration or traffic.seconds > duration + 1)
                pause = (duration if over and duration else due) - (time.monotonic() - started)
                if stop.wait(max(0, pause)) or over:
                    break
                kind, line = shop.change()
                traffic.counts[kind] += 1
                traffic.seconds = time.monotonic() - started
                tell(kind, line, traffic)
            traffic.seconds = time.monotonic() - started
            # A commit that does wait for the disk takes all before it along.
            connection.execute("SET synchronous_commit = on; SELECT pg_current_xact_id()")
    except psycopg.OperationalError as error:
        raise Unreachable(
            f"The demo's database went away: {postgres.first_line(error)}.", "See `cdcctl status`."
        ) from error
    return traffic
