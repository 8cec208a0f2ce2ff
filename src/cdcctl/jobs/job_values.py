"""What a script's ${...} names stand for."""

from collections.abc import Mapping

from pydantic import BaseModel

from cdcctl import settings
from cdcctl.folder.files import Document
from cdcctl.folder.jobs import Job, JobRun
from cdcctl.jobs.dialect import script_names
from cdcctl.jobs.dialect.job_files import Script
from cdcctl.jobs.dialect.sql_text import Mistake
from cdcctl.lifecycle.pipeline import Pipeline

_STAND_IN = "hidden"


class JobSecrets(BaseModel):
    jobs: dict[str, dict[str, str]] = {}


def _store(pipeline: Pipeline) -> Document[JobSecrets]:
    return Document(pipeline.home.path / "job-secrets.json", JobSecrets)


def stored_secrets(pipeline: Pipeline, job: str) -> dict[str, str]:
    return _store(pipeline).read().jobs.get(job, {})


def store_secrets(pipeline: Pipeline, job: str, secrets: Mapping[str, str]) -> None:
    everyones = _store(pipeline).load().jobs | {job: dict(secrets)}
    _store(pipeline).save(JobSecrets(jobs={name: own for name, own in everyones.items() if own}))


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


def _addresses(pipeline: Pipeline) -> dict[str, str]:
    site, source = pipeline.runtime.site, pipeline.source_parameters
    host, port = site.source_address(source["host"], source["port"])
    return {
        "kafka": pipeline.kafka_login_for_services().servers,
        "prefix": pipeline.settings.topic_prefix,
        "registry": pipeline.registry_url_for_services(),
        "publication": pipeline.config.publication,
        "transaction.timeout": str(pipeline.max_transaction_ms),
        "source.host": f"[{host}]" if ":" in host else host,
        "source.port": port,
        "source.database": source["dbname"],
        "source.user": source["user"],
        "source.sslmode": source.get("sslmode", "prefer"),
    }


def for_checking(pipeline: Pipeline, job: Job, script: Script) -> dict[str, str]:
    """Without the secrets, so that no complaint about the file can quote one."""
    secrets = [name for name, _ in script_names.used(script.tokens) if script_names.is_secret(name)]
    hidden = [*(name for name in secrets if name.startswith(script_names.FROM_USER)), "source.password", "slot", "run"]
    return _addresses(pipeline) | job.variables | dict.fromkeys(hidden, _STAND_IN)


def for_running(pipeline: Pipeline, job: Job, run: JobRun) -> dict[str, str]:
    own = {"run": run.id, "slot": run.slot or "", "source.password": pipeline.source_parameters.get("password", "")}
    return _addresses(pipeline) | job.variables | stored_secrets(pipeline, job.name) | own
