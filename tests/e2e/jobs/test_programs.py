"""Jobs in Python and in a jar."""

import json
import platform
import subprocess
from decimal import Decimal

import psutil
import pytest

from cdcctl.progress import Progress
from cdcctl.runtimes import programs
from cdcctl.runtimes.python_environments import PythonEnvironments
from tests.support.command import eventually

pytestmark = pytest.mark.skipif(platform.machine() == "aarch64", reason="PyFlink has no wheel for Linux on Arm")

TOTALS = """\
from decimal import Decimal

from pyflink.common import Types
from pyflink.datastream import KeyedProcessFunction
from pyflink.datastream.state import ValueStateDescriptor

from cdcctl.streams import Change, counter
from signs import signed


class Total(KeyedProcessFunction):
    def open(self, runtime_context):
        self.total = runtime_context.get_state(ValueStateDescriptor("total", Types.PICKLED_BYTE_ARRAY()))
        self.seen = counter(runtime_context, "seen")

    def process_element(self, pair, ctx):
        sign, row = pair
        rows, total, changes = self.total.value() or (0, Decimal(), 0)
        rows, total = rows + sign, total + sign * row["amount"]
        self.total.update((rows, total, changes + 1))
        self.seen.inc()
        print("took a sale of", row["kind"])
        result = {"kind": row["kind"], "total": total, "changes": changes + 1, "code": "first"}
        yield result if rows else Change(before=result)


def build(job):
    sales = job.table("sales", "id", "kind", "amount").flat_map(signed)
    totals = sales.key_by(lambda pair: pair[1]["kind"], Types.STRING()).process(Total())
    job.result(totals, {"kind": "text", "total": "numeric(12,2)", "changes": "bigint", "code": "text"}, key="kind")
"""
SIGNS = """\
def signed(change):
    return [(sign, row) for sign, row in ((-1, change.before), (1, change.after)) if row]
"""


@pytest.fixture
def sales(lab):
    lab.sql("CREATE TABLE sales (id int PRIMARY KEY, kind text, amount numeric(10, 2), note text)")
    lab.sql("INSERT INTO sales VALUES (1, 'a', 1.10), (2, 'a', 2.20), (3, 'b', 5)")
    (lab.folder / "signs.py").write_text(SIGNS)
    return lab


def submit(cdcctl, text, *options, name="totals", code=0):
    # As Windows saves it.
    (cdcctl.folder / f"{name}.py").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    done = cdcctl.run("flink", "submit", f"{name}.py", *options, code=code)
    return " ".join((done.stdout + done.stderr).split())


def totals(cdcctl):
    cdcctl.wait()
    rows = cdcctl.rows("SELECT kind, total, changes, code FROM streams.totals")
    return {kind: (Decimal(total), *rest) for kind, total, *rest in rows}


def test_a_python_job_keeps_a_result_and_its_error_is_shown_with_its_line(sales):
    submit(sales, TOTALS)
    sales.sql("UPDATE sales SET kind = 'c' WHERE id = 3; UPDATE sales SET note = 'not read'")
    assert totals(sales) == {"a": (Decimal("3.30"), 2, "first"), "c": (5, 1, "first")}
    assert "took a sale of c" in sales.run("logs", "flink-taskmanager", "-n", "500").stdout
    assert_workers_sockets_ask_for_a_password(sales)
    sales.sql("INSERT INTO sales VALUES (4, 'a', NULL)")
    (failed,) = eventually(lambda: [job for job in sales.wait().jobs if job.state == "failed"])
    assert "totals.py, line 19: TypeError: unsupported operand" in failed.reason


def assert_workers_sockets_ask_for_a_password(cdcctl):
    (worker,) = [p for p in psutil.Process(cdcctl.pid("flink-taskmanager")).children(True) if "-m" in p.cmdline()]
    address = next(part.partition("=")[2] for part in worker.cmdline() if part.startswith("--provision_endpoint"))
    method = "/org.apache.beam.model.fn_execution.v1.ProvisionService/GetProvisionInfo"
    environments = PythonEnvironments(cdcctl.pipeline.home.settings)
    call = f"import grpc; grpc.insecure_channel('{address}').unary_unary('{method}')(b'', timeout=10)"
    command, path = [environments.interpreter(), "-c", call], {"PYTHONPATH": str(environments.pyflink())}
    assert "UNAUTHENTICATED" in subprocess.run(command, env=path, capture_output=True, text=True, check=False).stderr


@pytest.mark.slow
def test_a_jobs_state_outlasts_faults_and_new_code_and_is_dropped_only_when_the_user_agrees(sales):
    submit(sales, TOTALS)
    sales.sql("TRUNCATE sales; INSERT INTO sales VALUES (1, 'a', 7)")
    assert totals(sales) == {"a": (7, 5, "first")}
    sales.run("flink", "stop", "totals")
    sales.sql("INSERT INTO sales VALUES (2, 'a', 1)")
    sales.run("flink", "start", "totals")
    sales.run("table", "resync", "sales", "--yes")
    assert totals(sales) == {"a": (8, 6, "first")}
    sales.pipeline.runtime.signal("flink-taskmanager", "KILL")
    sales.sql("INSERT INTO sales VALUES (3, 'a', NULL)")
    eventually(lambda: [job for job in sales.wait().jobs if job.state == "failed"], 180)

    mended = TOTALS.replace('row["amount"]', '(row["amount"] or 0)').replace('"first"', '"second"')
    assert "the new code, from its former state" in submit(sales, mended)
    assert totals(sales) == {"a": (8, 7, "second")}
    assert "unchanged" in submit(sales, mended)

    renamed = mended.replace('Descriptor("total"', 'Descriptor("sums"').replace('"second"', '"third"')
    assert "since the state total of Total is gone. Drop that state" in submit(sales, renamed, code=2)
    wider = mended.replace("    sales = job", "    job.environment.set_max_parallelism(64)\n    sales = job")
    assert "since its maximum parallelism has changed" in submit(sales, wider, code=2)
    submit(sales, mended)
    sales.sql("INSERT INTO sales VALUES (4, 'a', 1)")
    assert totals(sales) == {"a": (9, 8, "second")}
    submit(sales, renamed, "--yes")
    assert totals(sales) == {"a": (9, 4, "third")}
    assert sales.json("verify", "streams.totals", code=None)["tables"][0]["state"] == "skipped"


@pytest.mark.slow
def test_values_keep_their_types_through_a_job_and_its_topic(lab):
    types = {
        "boolean": "true", "bigint": "-9223372036854775808", "double precision": "0.1", "numeric": "1e-30",
        "text": "'é\"'", "bytea": r"'\x00ff'", "uuid": "gen_random_uuid()", "date": "'0001-01-01'",
        "timestamp": "'2030-01-02 03:04:05.06'", "timestamptz": "'2030-01-02 03:04:05+02'", "json": "'{\"a\": [1]}'",
    }  # fmt: skip
    columns = {"id": "integer"} | {f"c{at}": name for at, name in enumerate(types)}
    listed = ", ".join(f"{name} {type_}" for name, type_ in columns.items())
    lab.sql(f"CREATE TABLE kinds ({listed}, list int[], never date, PRIMARY KEY (id))")
    lab.sql(f"INSERT INTO kinds VALUES (1, {', '.join(types.values())}, '{{1,NULL}}', 'infinity')")
    lab.sql("INSERT INTO kinds VALUES (2)")
    job = f"""
def build(job):
    rows = job.table("public.kinds", *{columns}, "list", "never")
    job.result(rows, {columns}, key="id")
    job.write(rows.map(lambda change: [change.row["list"], change.row["never"]]), "odd-values")
"""
    submit(lab, job, name="same")
    lab.wait()
    same = " AND ".join(f"a.{name}::text IS NOT DISTINCT FROM b.{name}::text" for name in columns)
    assert lab.rows(f"SELECT count(*) FROM streams.same a JOIN public.kinds b ON {same}") == [[2]]
    written = [json.loads(message.value()) for message in lab.pipeline.runtime.kafka.read("odd-values")]
    assert written == [[[1, None], "infinity"], [None, None]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("def build(job):\n    job.table('sale', 'id')", "line 2: LookupError: there is no captured table sale; did"),
        ("import yaml2\n", "line 1: ModuleNotFoundError: No module named 'yaml2'. Name its package"),
        ("x = 1\n", "it defines no function build(job)"),
        ("def build(job):\n    job.topic('nowhere')", "there is no topic nowhere"),
        ("def build(job):\n    job.table('sales', 'id').set_parallelism(0)", "line 2: The parallelism"),
    ],
)
def test_a_wrong_job_is_refused_before_it_runs(sales, text, said):
    assert said in submit(sales, text, code=2)
    assert "totals" not in sales.pipeline.home.config.read().jobs


COUNTING = """
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

public class Counting {
    public static void main(String[] arguments) throws Exception {
        String word = arguments[0];
        var environment = StreamExecutionEnvironment.getExecutionEnvironment();
        environment.fromSequence(1, Long.MAX_VALUE).uid("numbers").filter(n -> {
            Thread.sleep(1);
            return n % 500 == 0;
        }).map(n -> word + " " + n).print();
        environment.execute("a name of its own");
    }
}
"""


@pytest.mark.slow
def test_a_jar_runs_and_goes_on_from_its_savepoint_with_other_arguments(lab):
    runtime, java = lab.pipeline.runtime, programs.java_home(lab.pipeline.home.settings, Progress()) / "bin"
    (lab.folder / "Counting.java").write_text(COUNTING)
    class_path = f"{runtime.package_path('flink')}/dist/*"
    subprocess.run([java / "javac", "-cp", class_path, "Counting.java"], cwd=lab.folder, check=True)
    subprocess.run([java / "jar", "cfe", "counting.jar", "Counting", "Counting.class"], cwd=lab.folder, check=True)

    def printed(word):
        lines = runtime.log("flink-taskmanager").last_lines(2000)
        return [int(line.split()[1]) for line in lines if line.startswith(f"{word} ")]

    assert "Index 0 out of bounds" in lab.fails("flink", "submit", "counting.jar", code=2)
    assert lab.json("flink", "submit", "counting.jar", "--arg", "one")["jobs"][0]["dialect"] == "jar"
    eventually(lambda: printed("one"))
    lab.run("flink", "submit", "counting.jar", "--arg", "two")
    assert eventually(lambda: printed("two"))[0] == printed("one")[-1] + 500
    lab.run("flink", "remove", "counting", "--yes")
    assert not list(lab.home.glob("jars/*"))
