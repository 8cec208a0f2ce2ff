"""A team's clusters, on loopback: stock Kafka, Connect and Flink, with nothing of cdcctl's but a bundle."""

import os
import shlex
import shutil
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import httpx
import psutil
import yaml
from confluent_kafka import KafkaException
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from cdcctl.progress import Progress
from cdcctl.runtimes import ports, programs
from cdcctl.runtimes.downloads import Packages
from cdcctl.runtimes.python_environments import PythonEnvironments
from cdcctl.settings import Settings
from cdcctl.templates import java_properties
from tests.support.certificates import Authority
from tests.support.command import eventually
from tests.support.front import Front

BROKERS, WORKERS, TASK_MANAGERS = (1, 2, 3), ("worker-1", "worker-2"), ("taskmanager-1", "taskmanager-2")
# It has all that JAAS, a properties file and a shell treat specially.
PASSWORD = 'kafka "pass\\word" $x;=#'
HTTP_PASSWORD = "pass:word of the APIs"
PLAIN_PASSWORD = "plain-password"
_LISTENERS = {"INTERNAL": "PLAINTEXT", "SCRAM": "SASL_SSL", "MUTUAL": "SSL", "ASTRAY": "SASL_SSL"}
_JVM = ("-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", "--enable-native-access=ALL-UNNAMED")
# The JDBC driver would hand a worker's own zone on to the source.
_JVM += ("-Duser.timezone=Asia/Kathmandu",)
_OPENS = (
    "lang",
    "net",
    "io",
    "nio",
    "lang.reflect",
    "text",
    "time",
    "util",
    "util.concurrent",
    "util.concurrent.atomic",
)
_LOGGING = {
    "appender.out.type": "Console",
    "appender.out.name": "out",
    "appender.out.layout.type": "PatternLayout",
    "appender.out.layout.pattern": "%d %p %c{1} %m%n",
    "rootLogger.level": "WARN",
    "rootLogger.appenderRef.out.ref": "out",
}
# What Flink's start scripts would work out.
_FLINK_MEMORY = {
    "jobmanager": {"heap.size": 384, "off-heap.size": 128},
    "taskmanager": {"framework.heap.size": 128, "framework.off-heap.size": 128, "task.heap.size": 384}
    | {"task.off-heap.size": 0, "network.min": 64, "network.max": 64, "managed.size": 256},
}
_JVM_MEMORY = {"jvm-metaspace.size": 256, "jvm-overhead.min": 192, "jvm-overhead.max": 192}
_SECONDS = 300


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.secrets, self.state = folder / "secrets", folder / "state"
        for made in (self.secrets / "connect", self.state):
            made.mkdir(parents=True)
        self.authority = Authority(folder, "authority")
        self.certificate, self.client_certificate = self.authority.issue("server"), self.authority.issue("client")
        self._ports, self._launches = {}, {}
        self._java = str(programs.java_home(Settings(), Progress()) / "bin" / "java")
        self._packages = {name: Packages(Settings()).fetch(name, Progress()) for name in ("kafka", "registry", "flink")}
        (folder / "log4j2.properties").write_text(java_properties(_LOGGING))

    def port(self, *name):
        """From below the range of outgoing ports, so that it is still free when its service starts, or restarts."""
        if name not in self._ports:
            spare = range(30000, 32000)
            self._ports[name] = next(p for p in spare if p not in self._ports.values() and ports.is_free(p))
        return self._ports[name]

    def address(self, *name):
        return f"127.0.0.1:{self.port(*name)}"

    def servers(self, listener):
        return ",".join(self.address(listener, broker) for broker in BROKERS)

    def url(self, name):
        return f"https://{self.address('front', name)}"

    def settings(self, prefix):
        """Of a pipeline whose SCRAM user is named as its prefix is."""
        values = {
            "RUNTIME": "external",
            "TOPIC_PREFIX": prefix,
            "KAFKA_SERVERS": self.servers("SCRAM"),
            "KAFKA_USER": prefix,
            "KAFKA_PASSWORD": PASSWORD,
            "KAFKA_CA": self.authority.path,
            "REGISTRY_URL": self.url("registry") + "/apis/ccompat/v7",
            "CONNECT_URL": ",".join(map(self.url, WORKERS)),
            "FLINK_URL": self.url("jobmanager"),
            "FLINK_CERT": self.client_certificate,
            "FLINK_GATEWAY_URL": self.url("gateway"),
            "FLINK_STATE": self.state,
            "CLUSTER_SECRETS": self.secrets,
        }
        values |= {
            f"{service}_CA": self.authority.path for service in ("REGISTRY", "CONNECT", "FLINK", "FLINK_GATEWAY")
        }
        for service in ("REGISTRY", "CONNECT", "FLINK_GATEWAY"):
            values |= {f"{service}_USER": service.lower(), f"{service}_PASSWORD": HTTP_PASSWORD}
        return {f"CDCCTL_{name}": str(value) for name, value in values.items()}

    def fronts(self):
        users = {"registry": "registry", "gateway": "flink_gateway", **dict.fromkeys(WORKERS, "connect")}
        for name, user in users.items():
            yield Front(self.port(name), self.certificate, (user, HTTP_PASSWORD), port=self.port("front", name))
        place = self.port("front", "jobmanager")
        yield Front(self.port("jobmanager"), self.certificate, clients=self.authority.path, port=place)

    def _command(self, heap_mb, *arguments):
        logging = f"-Dlog4j2.configurationFile={self.folder}/log4j2.properties"
        return [self._java, f"-Xmx{heap_mb}m", *_JVM, logging, *map(str, arguments)]

    def _kafka_command(self, *arguments):
        return self._command(640, "-cp", f"{self._packages['kafka']}/*", *arguments)

    def _define(self, name, command, files, **environment):
        (self.folder / name).mkdir(exist_ok=True)
        for file, text in files.items():
            (self.folder / name / file).write_text(text)
        self._launches[name] = command, environment

    def start(self, name):
        command, environment = self._launches[name]
        with (self.folder / f"{name}.log").open("ab") as log:
            process = subprocess.Popen(command, cwd=self.folder / name, env=environment, stdout=log, stderr=log)
        (self.folder / f"{name}.pid").write_text(f"{process.pid} {psutil.Process(process.pid).create_time()}")

    def kill(self, name):
        pid, born = (self.folder / f"{name}.pid").read_text().split()
        with suppress(psutil.NoSuchProcess):
            if abs((process := psutil.Process(int(pid))).create_time() - float(born)) < 2:
                process.kill()
                eventually(lambda: process.status() == psutil.STATUS_ZOMBIE)

    def stop(self):
        for file in self.folder.glob("*.pid"):
            self.kill(file.stem)

    def get(self, name, path):
        """Past the front. None while the service does not answer."""
        with suppress(httpx.HTTPError):
            return (
                httpx.get(f"http://{self.address(name)}{path}", trust_env=False, timeout=20).raise_for_status().json()
            )

    def admin(self):
        return AdminClient(
            {"bootstrap.servers": self.servers("INTERNAL"), "log_level": 0, "enable.metrics.push": False}
        )

    def metadata(self):
        with suppress(KafkaException):
            return self.admin().list_topics(timeout=5)

    def start_kafka(self):
        for broker in BROKERS:
            files = {"server.properties": java_properties(self._broker_config(broker))}
            self._define(f"broker-{broker}", self._kafka_command("kafka.Kafka", "server.properties"), files)
        formatting = self._kafka_command("kafka.tools.StorageTool", "format", "-t", "A" * 21 + "Q", "-c")
        for process in [
            subprocess.Popen([*formatting, "server.properties"], cwd=self.folder / f"broker-{broker}")
            for broker in BROKERS
        ]:
            assert process.wait(_SECONDS) == 0
        for broker in BROKERS:
            self.start(f"broker-{broker}")

    def _broker_config(self, broker):
        bound = {name: self.address(name, broker) for name in _LISTENERS}
        # Nothing listens where this one is advertised.
        advertised = bound | {"ASTRAY": self.address("nowhere", broker)}
        bound["CONTROLLER"] = self.address("CONTROLLER", broker)
        module = "org.apache.kafka.common.security.{}LoginModule required{};"
        config = {
            "process.roles": "broker,controller",
            "node.id": broker,
            "log.dirs": "data",
            "controller.quorum.voters": ",".join(f"{each}@{self.address('CONTROLLER', each)}" for each in BROKERS),
            "controller.listener.names": "CONTROLLER",
            "inter.broker.listener.name": "INTERNAL",
            "listeners": ",".join(f"{name}://{address}" for name, address in bound.items()),
            "advertised.listeners": ",".join(f"{name}://{address}" for name, address in advertised.items()),
            "listener.security.protocol.map": ",".join(f"{n}:{_LISTENERS.get(n, 'PLAINTEXT')}" for n in bound),
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self.certificate,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.authority.path,
            "listener.name.mutual.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "SCRAM-SHA-512,PLAIN",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "auto.create.topics.enable": "false",
            "offsets.topic.num.partitions": 3,
            "transaction.state.log.num.partitions": 3,
            "log.cleaner.dedupe.buffer.size": 16 << 20,
            "num.network.threads": 1,
            "num.io.threads": 4,
        }
        for listener in ("scram", "astray"):
            config[f"listener.name.{listener}.scram-sha-512.sasl.jaas.config"] = module.format("scram.Scram", "")
            users = f' user_plain="{PLAIN_PASSWORD}"'
            config[f"listener.name.{listener}.plain.sasl.jaas.config"] = module.format("plain.Plain", users)
        return config

    def add_user(self, name):
        admin, kind = self.admin(), ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
        admin.alter_user_scram_credentials([UserScramCredentialUpsertion(name, kind, PASSWORD.encode())])[name].result()

    def run_acl_script(self, bundle, whose, user):
        tool = self.folder / "kafka-acls.sh"
        tool.write_text(
            f'#!/bin/sh\nexec {shlex.join(self._kafka_command("org.apache.kafka.tools.AclCommand"))} "$@"\n'
        )
        tool.chmod(0o755)
        command = [bundle / "kafka/acls.sh", whose, f"User:{user}", "--bootstrap-server", self.servers("INTERNAL")]
        subprocess.run(command, env=os.environ | {"KAFKA_ACLS": str(tool)}, check=True, timeout=_SECONDS)

    def grant(self, user, acls):
        """As `up --dry-run --json` lists them."""
        bindings = [
            AclBinding(
                ResourceType[acl["resource"].upper().replace("-", "_")],
                acl["prefix"],
                ResourcePatternType.PREFIXED,
                f"User:{user}",
                "*",
                AclOperation[operation.replace("Configs", "_Configs").upper()],
                AclPermissionType.ALLOW,
            )
            for acl in acls
            for operation in acl["operations"]
        ]
        admin = self.admin()
        for future in admin.create_acls(bindings).values():
            future.result()

    def install_secrets(self, bundle):
        shutil.copytree(bundle / "secrets", self.secrets, dirs_exist_ok=True)

    def start_worker(self, name, bundle, **changes):
        """With the bundle's config, and only its place on this machine added."""
        own = {"listeners": f"http://{self.address(name)}", "plugin.path": bundle / "connect/plugins", **changes}
        files = {"worker.properties": (bundle / "connect/worker.properties").read_text() + java_properties(own)}
        command = self._kafka_command("org.apache.kafka.connect.cli.ConnectDistributed", "worker.properties")
        self._define(name, command, files)
        self.start(name)

    def start_connect(self, bundle):
        self.add_user("workers")
        self.run_acl_script(bundle, "workers", "workers")
        password = PASSWORD.replace("\\", "\\\\").replace('"', '\\"')
        login = (
            f'org.apache.kafka.common.security.scram.ScramLoginModule required username=workers password="{password}";'
        )
        (self.secrets / "connect/worker.properties").write_text(java_properties({"sasl.jaas.config": login}))
        for name in WORKERS:
            self.start_worker(name, bundle)

    def start_registry(self):
        options = {
            "quarkus.http.host": "127.0.0.1",
            "quarkus.http.port": self.port("registry"),
            "quarkus.management.host": "127.0.0.1",
            "quarkus.management.port": self.port("registry", "management"),
            "quarkus.otel.sdk.disabled": "true",
            "quarkus.log.level": "WARN",
        }
        flags = (f"-D{name}={value}" for name, value in options.items())
        self._define("registry", self._command(384, *flags, "-jar", self._packages["registry"] / "quarkus-run.jar"), {})
        self.start("registry")

    def start_flink(self, bundle):
        flink, added = self._packages["flink"], bundle / "flink"
        stock = [jar for jar in sorted(flink.glob("*.jar")) if not ("kafka" in jar.name or "avro" in jar.name)]
        jars = [added / "lib-java24/*", added / "lib/*", *stock, flink / "dist/*"]
        jars += [added / "connectors/*", added / "libraries/*"]
        config = {
            "jobmanager.rpc.port": self.port("jobmanager", "rpc"),
            "rest.port": self.port("jobmanager"),
            "sql-gateway.endpoint.rest.port": self.port("gateway"),
            "taskmanager.cpu.cores": 1,
        }
        hosts = ("jobmanager.rpc.address", "jobmanager.bind-host", "taskmanager.host", "taskmanager.bind-host")
        hosts += tuple(
            f"{api}rest.{key}" for api in ("", "sql-gateway.endpoint.") for key in ("address", "bind-address")
        )
        config |= dict.fromkeys(hosts, "127.0.0.1")
        for part, sizes in _FLINK_MEMORY.items():
            config |= {f"{part}.memory.{key}": f"{size}m" for key, size in (sizes | _JVM_MEMORY).items()}
        mains = {
            "jobmanager": ["runtime.entrypoint.StandaloneSessionClusterEntrypoint", "--configDir", "."],
            "gateway": ["table.gateway.SqlGateway"],
        } | dict.fromkeys(TASK_MANAGERS, ("runtime.taskexecutor.TaskManagerRunner", "--configDir", "."))
        # As the bundle's image has it.
        environments = PythonEnvironments(Settings())
        path = f"{environments.interpreter().parent}:/usr/bin:/bin"
        python = {"PATH": path, "PYTHONPATH": str(environments.pyflink())}
        opens = [f"--add-opens=java.base/java.{package}=ALL-UNNAMED" for package in _OPENS]
        for name, (main, *arguments) in mains.items():
            folder = self.folder / name
            own = {"taskmanager.resource-id": name} if name in TASK_MANAGERS else {}
            files = {"config.yaml": (added / "config.yaml").read_text() + yaml.safe_dump(config | own)}
            java = [*opens, f"-Djava.io.tmpdir={folder}", "-cp", ":".join(map(str, jars))]
            command = self._command(512, *java, f"org.apache.flink.{main}", *arguments)
            self._define(name, command, files, FLINK_CONF_DIR=str(folder), FLINK_PLUGINS_DIR="none", **python)
            self.start(name)

    def await_kafka(self):
        def whole():
            found = self.metadata()
            partitions = (
                [each for topic in found.topics.values() for each in topic.partitions.values()] if found else []
            )
            return found and len(found.brokers) == 3 and all(len(p.isrs) == len(p.replicas) for p in partitions)

        eventually(whole, _SECONDS)

    def await_worker(self, name):
        eventually(lambda: self.get(name, "/health"), _SECONDS)

    def await_all(self):
        self.await_kafka()
        for name in WORKERS:
            self.await_worker(name)
        eventually(
            lambda: self.get("registry", "/apis/ccompat/v7/config") and self.get("gateway", "/v3/info"), _SECONDS
        )
        eventually(lambda: (self.get("jobmanager", "/overview") or {}).get("taskmanagers") == 2, _SECONDS)


@contextmanager
def running(cluster, bundle):
    with ExitStack() as stack:
        stack.callback(cluster.stop)
        for front in cluster.fronts():
            stack.enter_context(front)
        cluster.start_kafka()
        cluster.start_registry()
        cluster.start_flink(bundle)
        cluster.await_kafka()
        cluster.start_connect(bundle)
        cluster.await_all()
        yield cluster
