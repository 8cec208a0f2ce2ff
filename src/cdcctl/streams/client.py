"""Builds a job's graph, and perhaps submits it: cdcctl runs this in a folder that holds `request.json`."""

import importlib
import json
import sys
from pathlib import Path
from typing import Any

from py4j import java_gateway as py4j
from pyflink import java_gateway
from pyflink.common import Configuration
from pyflink.datastream import ConnectedStreams, KeyedStream, StreamExecutionEnvironment
from pyflink.util import exceptions

from cdcctl.streams.job import Job
from cdcctl.streams.testing import Harness


def _start_java(command: list[str], class_path: str) -> Any:
    """PyFlink's own gateway would run any local user's code."""
    port, token = py4j.launch_gateway(
        jarpath=str(next(Path(py4j.__file__).parents[1].glob("share/py4j/*.jar"))),
        java_path=command[0],
        javaopts=command[1:],
        classpath=class_path,
        enable_auth=True,
        die_on_exit=True,
        redirect_stderr=sys.stderr,
    )
    gateway = py4j.JavaGateway(
        gateway_parameters=py4j.GatewayParameters(port=port, auto_convert=True, auth_token=token)
    )
    java_gateway._gateway = gateway
    java_gateway.import_flink_view(gateway)
    exceptions.install_exception_handler()
    exceptions.install_py4j_hooks()
    return gateway.jvm


class _KeyedFunctions:
    """Notes each function that may have keyed state. Flink sees that state only as bytes."""

    def __init__(self) -> None:
        self._found: list[tuple[Any, Any, Any]] = []
        for kind in (KeyedStream, ConnectedStreams):
            kind.process = self._noting(kind.process)

    def _noting(self, process: Any) -> Any:
        def noted(stream: Any, func: Any, output_type: Any = None) -> Any:
            out = process(stream, func, output_type)
            if isinstance(keyed := getattr(stream, "stream1", stream), KeyedStream):
                self._found.append((func, keyed._j_data_stream.getKeyType(), out._j_data_stream.getTransformation()))
            return out

        return noted

    def name(self) -> None:
        """Flink finds state by its operator's uid, which would otherwise change with the rest of the job."""
        names: list[str] = []
        for function, _, operator in self._found:
            if operator.getUid() is None:
                name = type(function).__name__
                operator.setUid(f"{name} {names.count(name) + 1}" if name in names else name)
                operator.setName(name)
                names.append(name)

    def states(self) -> dict[str, str]:
        states = {}
        for function, key_type, operator in self._found:
            harness = Harness(function, key=lambda value: value)
            harness.close()
            for name, form in harness.layout().items():
                states[f"the state {name} of {operator.getUid()}"] = f"{form}, by {key_type.toString()}"
        return states


def main() -> None:
    request = json.loads(Path("request.json").read_text())
    jvm = _start_java(request["java"], request["class_path"])
    configuration = jvm.org.apache.flink.configuration.GlobalConfiguration.loadConfiguration()
    environment = StreamExecutionEnvironment(jvm.StreamExecutionEnvironment(configuration))
    job, functions = Job(environment, request), _KeyedFunctions()
    module = importlib.import_module(request["module"])
    if not callable(getattr(module, "build", None)):
        raise SystemExit("it defines no function build(job)")
    module.build(job)
    functions.name()
    # After the job's own settings, since the keeper finds and resumes it by these.
    fixed = Configuration()
    for name, value in request["fixed"].items():
        fixed.set_string(name, value)
    environment.configure(fixed)
    if request["submit"]:
        answer = str(environment.execute_async(request["fixed"]["pipeline.name"]).get_job_id())
    else:
        used = {"tables": job._tables, "read": job._read, "written": job._written, "result": job._result}
        answer = json.dumps(used | {"states": functions.states(), "plan": environment.get_execution_plan()})
    Path("answer").write_text(answer)


if __name__ == "__main__":
    main()
