"""What a script's ${...} names stand for."""

from collections.abc import Mapping

from pydantic import BaseModel

from cdcctl import hosts, settings
from cdcctl.folder.files import Document
from cdcctl.folder.home import Home
from cdcctl.folder.jobs import Job, JobRun
from cdcctl.jobs.dialect import script_names
from cdcctl.jobs.dialect.job_files import Script
from cdcctl.jobs.dialect.sql_text import Mistake
from cdcctl.runtimes.base import Runtime

_STAND_IN = "hidden"


class JobSecrets(BaseModel):
    jobs: dict[str, dict[str, str]] = {}


def _store(home: Home) -> Document[JobSecrets]:
    return Document(home.path / "job-secrets.json", JobSecrets)


def stored_secrets(home: Home, job: str) -> dict[str, str]:
    return _store(home).read().jobs.get(job, {})


def store_secrets(home: Home, job: str, secrets: Mapping[str, str]) -> None:
    everyones = _store(home).load().jobs | {job: dict(secrets)}
    _store(home).save(JobSecrets(jobs={name: own for name, own in everyones.items() if own}))


def from_environment(script: Script, file: str) -> tuple[dict[str, str], dict[str, str]]:
    """The ${env.NAME} and the ${secret.NAME} values that the script uses."""
    environment = settings.variables()
    plain: dict[str, str] = {}
    secret: dict[str, str] = {}
    for name, token in script_names.used(script.tokens):
        if name.startswith(script_names.FROM_USER):
            variable = name.partition(".")[2]
            if variable not in environment:
                raise Mistake(file, token.line, f"{variable} is not set.", "Set it in the environment, or in .env.")
            (secret if script_names.is_secret(name) else plain)[name] = environment[variable]
    return plain, secret


def _addresses(home: Home, runtime: Runtime) -> dict[str, str]:
    site, source = runtime.site, home.source_parameters
    host, port = site.source_address(*hosts.addresses(source)[0])
    return {
        "kafka": runtime.kafka_login_for_jobs().servers,
        "prefix": home.settings.topic_prefix,
        "registry": runtime.registry_url_for_services(),
        "publication": home.config.read().publication,
        "transaction.timeout": str(runtime.max_transaction_ms),
        "source.host": f"[{host}]" if ":" in host else host,
        "source.port": port,
        "source.database": source["dbname"],
        "source.user": source["user"],
        "source.sslmode": source.get("sslmode", "prefer"),
    }


def for_checking(home: Home, runtime: Runtime, job: Job, script: Script) -> dict[str, str]:
    """Without the secrets, so that no complaint about the file can quote one."""
    secrets = [name for name, _ in script_names.used(script.tokens) if script_names.is_secret(name)]
    hidden = [*(name for name in secrets if name.startswith(script_names.FROM_USER)), "source.password", "slot", "run"]
    return _addresses(home, runtime) | job.variables | dict.fromkeys(hidden, _STAND_IN)


def for_running(home: Home, runtime: Runtime, job: Job, run: JobRun) -> dict[str, str]:
    own = {"run": run.id, "slot": run.slot or "", "source.password": home.source_parameters.get("password", "")}
    return _addresses(home, runtime) | job.variables | stored_secrets(home, job.name) | own
