"""Kafka, PostgreSQL and MariaDB on loopback, each of which can be killed and started again."""

import os
import shutil
import signal
import socket
import subprocess
from base64 import urlsafe_b64encode
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import psutil
import psycopg
import pymysql

from lakehouse_tests.servers import find_kafka, find_program, wait_for

PASSWORD = "s3cret-word"


class Server:
    """A process with a folder and a port that outlast it."""

    def __init__(self, folder, *options):
        self.folder, self.options, self.port, self._process = folder, options, lasting_port(), None
        self.account = {"user": "nobody"} if os.geteuid() == 0 else {}  # databases refuse root
        if self.account:
            shutil.chown(folder, "nobody")

    @classmethod
    @contextmanager
    def running(cls, *options):
        with TemporaryDirectory() as folder, ExitStack() as stack:
            server = cls(Path(folder), *options)
            stack.callback(server.kill)
            server.set_up()
            server.start()
            yield server

    def start(self):
        self._process = self._run(self.command())
        wait_for(self._is_up, type(self).__name__, 90)

    def kill(self):
        if self._process and self._process.poll() is None:
            self._process.send_signal(signal.SIGSTOP)  # so that it starts no more children
            for each in [self._process, *psutil.Process(self._process.pid).children(True)]:
                with suppress(psutil.Error):
                    each.kill()
            self._process.wait()

    def _run(self, command):
        with (self.folder / "server.log").open("a") as log:
            return subprocess.Popen(
                command, cwd=self.folder, stdout=log, stderr=log, **self.account
            )

    def _is_up(self):
        if self._process.poll() is not None:  # as when the last one's children are still dying
            self._process = self._run(self.command())
        with suppress(psycopg.Error, pymysql.Error), closing(self.connect()):
            return True
        return False


class PostgreSQL(Server):
    def set_up(self):
        self._programs = Path(find_program("PostgreSQL")).resolve().parent
        (self.folder / "password").write_text(PASSWORD)
        login = ["-U", "owner", "-A", "scram-sha-256", "--pwfile=password"]
        options = ["-D", "data", "-E", "UTF8", "--no-locale", "-N", *login]
        assert self._run([self._programs / "initdb", *options]).wait() == 0

    def command(self):
        place = ["-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        logical = ["-cwal_level=logical", "-cmax_replication_slots=100"]
        return [self._programs / "postgres", *place, "-F", *logical, *self.options]

    def url(self, database="postgres", user="owner"):
        return f"postgresql://{user}:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def connect(self, database="postgres"):
        return psycopg.connect(self.url(database), autocommit=True)


class MariaDB(Server):
    def set_up(self):
        install = [find_program("MariaDB's installer"), "--no-defaults", "--skip-test-db"]
        assert self._run([*install, f"--datadir={self.folder}/data"]).wait() == 0
        (self.folder / "login.sql").write_text(
            f"CREATE USER IF NOT EXISTS owner@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';\n"
            "GRANT ALL ON *.* TO owner@'127.0.0.1' WITH GRANT OPTION;\n"
        )

    def command(self):
        folder = self.folder
        return [
            *(find_program("MariaDB"), "--no-defaults", f"--datadir={folder}/data"),
            *("--bind-address=127.0.0.1", f"--port={self.port}", f"--socket={folder}/socket"),
            *("--skip-name-resolve", f"--init-file={folder}/login.sql", "--server-id=1"),
            *("--log-bin=binlog", "--binlog-format=ROW", "--binlog-row-metadata=FULL"),
            *("--character-set-server=utf8mb4", "--debug-no-sync", *self.options),
        ]

    def url(self, database, user="owner"):
        return f"mariadb://{user}:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def connect(self, database=None):
        login = {"user": "owner", "password": PASSWORD, "database": database}
        return pymysql.connect(host="127.0.0.1", port=self.port, autocommit=True, **login)


class Kafka(Server):
    """One broker, which wants a password at `sasl_address` and none at `address`."""

    def set_up(self):
        self.account, controller, sasl = {}, lasting_port(), lasting_port()
        self.address, self.sasl_address = f"127.0.0.1:{self.port}", f"127.0.0.1:{sasl}"
        plain = "org.apache.kafka.common.security.plain.PlainLoginModule required"
        (self.folder / "server.properties").write_text(f"""
            process.roles=broker,controller
            node.id=1
            controller.quorum.voters=1@127.0.0.1:{controller}
            controller.listener.names=CONTROLLER
            listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,\\
                SASL_PLAINTEXT:SASL_PLAINTEXT
            listeners=PLAINTEXT://{self.address},SASL_PLAINTEXT://{self.sasl_address},\\
                CONTROLLER://127.0.0.1:{controller}
            sasl.enabled.mechanisms=PLAIN
            listener.name.sasl_plaintext.plain.sasl.jaas.config={plain} user_reader="{PASSWORD}";
            log.dirs={self.folder}/data
            offsets.topic.replication.factor=1
            offsets.topic.num.partitions=1
            transaction.state.log.replication.factor=1
            transaction.state.log.min.isr=1
            transaction.state.log.num.partitions=1
            auto.create.topics.enable=false
            log.retention.ms=-1
            log.cleaner.backoff.ms=200
            log.cleaner.dedupe.buffer.size=4000000
            broker.heartbeat.interval.ms=500
            broker.session.timeout.ms=3000
        """)
        cluster = urlsafe_b64encode(uuid4().bytes).decode().rstrip("=")
        format_ = ["kafka.tools.StorageTool", "format", f"-t={cluster}", "-c", "server.properties"]
        assert self._run([*self._java(), *format_]).wait() == 0

    def command(self):
        return [*self._java(), *self.options, "kafka.Kafka", "server.properties"]

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port))

    def _java(self):
        java = Path(find_program("A JDK")).with_name("java")
        return [java, "-Xmx512m", "-XX:TieredStopAtLevel=1", "-cp", find_kafka() / "*"]


def lasting_port():
    """A free port below those that the system gives out, so that none takes it in a restart."""
    while True:
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port := 10_000 + uuid4().int % 20_000))
            return port
