"""Readies a TaskManager's Python worker. A job's `sitecustomize` calls it, before PyFlink connects."""

import logging
import os
from pathlib import Path
from typing import Any

from cdcctl.streams import services


def prepare() -> None:
    context = services._context()
    os.environ.update(context["variables"])
    _show_password(context["password"])
    _name_log_records(context["job"])


def _show_password(password: str) -> None:
    """On every call to the TaskManager. The job's own channels go to other places, and must not carry it."""
    import grpc
    from grpc._interceptor import _ClientCallDetails

    class Password(grpc.UnaryUnaryClientInterceptor, grpc.StreamStreamClientInterceptor):  # type: ignore[misc]
        def intercept_unary_unary(self, go_on: Any, details: _ClientCallDetails, request: Any) -> Any:
            if details.method.startswith("/org.apache.beam."):
                details = details._replace(metadata=[*(details.metadata or ()), ("cdcctl-password", password)])
            return go_on(details, request)

        intercept_stream_stream = intercept_unary_unary

    plain_channel = grpc.insecure_channel

    def channel(*arguments: Any, **options: Any) -> Any:
        return grpc.intercept_channel(plain_channel(*arguments, **options), Password())

    grpc.insecure_channel = channel


def _name_log_records(job: str) -> None:
    """Flink names a record's logger after its path. That of the job's own, and of its prints, shows INFO too."""
    make, code = logging.getLogRecordFactory(), str(Path(__file__).parents[2])

    def named(*arguments: Any, **options: Any) -> logging.LogRecord:
        record = make(*arguments, **options)
        if record.pathname.startswith(code) or record.funcName == "print_to_logging":
            record.pathname = f"python.{job}"
        return record

    logging.setLogRecordFactory(named)
