"""Starting and stopping real servers on loopback. Run this to list the missing programs."""

import glob
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread

BROWSER_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]

# For each program: the names that it goes by, and how to install it.
PROGRAMS = {
    "Chromium": (("chromium", "chromium-browser", "google-chrome"), "apt-get install chromium"),
    "actionlint": (
        ("actionlint",),
        "micromamba create -p ./.venv/actionlint -c conda-forge actionlint",
    ),
    "A JDK": (("javac",), "apt-get install default-jdk-headless"),
    "Azurite": (("azurite-blob",), "apt-get install npm; make programs"),
    "MariaDB": (("mariadbd",), "apt-get install mariadb-server"),
    "MariaDB's installer": (("mariadb-install-db",), "apt-get install mariadb-server"),
    "PostgreSQL": (("initdb",), "apt-get install postgresql"),
    "SeaweedFS": (("weed",), "micromamba create -p ./.venv/servers -c conda-forge seaweedfs"),
}


def find_program(program):
    """Return the path of one of PROGRAMS. Raises FileNotFoundError, with how to install it."""
    names, install = PROGRAMS[program]
    elsewhere = [f"{sys.prefix}/servers/bin", "/usr/sbin", *glob.glob("/usr/lib/postgresql/*/bin")]
    elsewhere += [f"{sys.prefix}/azurite/node_modules/.bin", f"{sys.prefix}/actionlint/bin"]
    path = os.pathsep.join([os.environ["PATH"], *elsewhere])
    for name in names:
        if found := shutil.which(name, path=path):
            return found
    raise FileNotFoundError(f"{program} is needed, and {names[0]} is not on PATH. Try: {install}")


def _find_jars(name):
    """Return the folder of a program's libraries. Raises FileNotFoundError if it has none."""
    if not (folder := Path(sys.prefix, name)).joinpath("pom.xml").exists():
        raise FileNotFoundError(f"{name} is needed. Try: apt-get install maven; make programs")
    return folder


find_delta_kernel, find_kafka = partial(_find_jars, "delta-kernel"), partial(_find_jars, "kafka")


@contextmanager
def jvm_reader():
    """A function that reads a Delta table with Delta Kernel. ReadDelta.java has its options."""
    java = Path(find_program("A JDK")).with_name("java")
    source = Path(__file__).parent / "storage" / "jvm_reader" / "ReadDelta.java"
    command = [java, "-XX:TieredStopAtLevel=1", "-cp", find_delta_kernel() / "*", source]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(command, env=os.environ | {"LC_ALL": "C.UTF-8"}, **pipes) as process:

        def read(path, **options):
            print(json.dumps({"path": str(path), **options}), file=process.stdin, flush=True)
            answer = json.loads(process.stdout.readline())
            assert "error" not in answer, answer["error"]
            return answer["rows"]

        yield read


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, what, seconds=180):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError):
            if found := condition():
                return found
        time.sleep(0.1)
    raise TimeoutError(f"gave up waiting for {what}")


@contextmanager
def stopping(process):
    """End a process that has a session of its own, with all that it started."""
    try:
        yield process
    finally:
        process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(20)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def dagster_ui(lake, *command, cwd=None, **environment):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    log = (lake.home.parent / "ui.log").open("w")
    with log, stopping(lake.start(*command, "--port", port, cwd=cwd, log=log, **environment)):
        wait_for(lambda: urllib.request.urlopen(f"{url}/server_info", timeout=5), "the UI")
        yield url


@contextmanager
def postgresql(initdb, password):
    """A new server, and the URL of its superuser. PostgreSQL will not run as root."""
    programs, port = Path(initdb).resolve().parent, free_port()
    with TemporaryDirectory() as folder:
        account = {"user": "nobody", "cwd": folder} if os.geteuid() == 0 else {}
        if account:
            shutil.chown(folder, "nobody")
        Path(folder, "password").write_text(password)
        data, quiet = f"{folder}/data", {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        login = ["-U", "shop_reader", "-A", "scram-sha-256", f"--pwfile={folder}/password"]
        subprocess.run(
            [programs / "initdb", "-D", data, "-E", "UTF8", "--no-locale", "-N", *login],
            check=True,
            **account,
            **quiet,
        )
        command = [
            programs / "postgres",
            "-D",
            data,
            "-h",
            "127.0.0.1",
            "-p",
            str(port),
            "-k",
            "",
            "-F",
        ]
        with stopping(subprocess.Popen(command, start_new_session=True, **account, **quiet)):
            ready = [programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port)]
            wait_for(lambda: subprocess.run(ready).returncode == 0, "PostgreSQL")
            yield f"postgresql://shop_reader:{password}@127.0.0.1:{port}/postgres"


@contextmanager
def webhook():
    """A server that takes any POST, with its URL and the JSON bodies that it has had."""
    bodies = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with _serving(Handler) as url:
        yield url, bodies


@contextmanager
def json_api(answer):
    """A server whose GETs are answered by a function of the path, with a status and a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = answer(self.path)
            self.send_response(status)
            self.send_header("Retry-After", "0")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *arguments):
            pass

    with _serving(Handler) as url:
        yield url


@contextmanager
def _serving(handler):
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def seaweedfs(weed, folder):
    """A new S3 server with the bucket `lakes`, and the variables that reach it.

    The key `reader`, with the secret `reader-secret`, may only read.
    """
    keys = {"accessKey": "test", "secretKey": "test-secret"}
    identity = {
        "name": "test",
        "credentials": [keys],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    reader = {
        "name": "reader",
        "credentials": [{"accessKey": "reader", "secretKey": "reader-secret"}],
        "actions": ["Read", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity, reader]}))
    ports = {part: free_port() for part in ("master", "volume", "filer", "s3")}
    command = [
        *(weed, "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={folder}"),
        *(f"-s3.config={folder / 's3.json'}", "-master.telemetry=false", "-s3.port.iceberg=0"),
        *("-master.volumeSizeLimitMB=64", "-volume.max=64", "-master.raftHashicorp"),
        *(f"-{part}.port={port}" for part, port in ports.items()),
        *(f"-{part}.port.grpc={free_port()}" for part in ports),
    ]
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3']}",
        "AWS_ACCESS_KEY_ID": keys["accessKey"],
        "AWS_SECRET_ACCESS_KEY": keys["secretKey"],
        "AWS_REGION": "us-east-1",
    }
    with (folder / "weed.log").open("w") as log:
        server = subprocess.Popen(
            command, cwd=folder, stdout=log, stderr=log, start_new_session=True
        )
        try:
            wait_for(
                lambda: socket.create_connection(("127.0.0.1", ports["s3"])).close() or True,
                "S3",
                60,
            )
            mark = f"http://127.0.0.1:{ports['filer']}/buckets/lakes/.ready"
            wait_for(
                lambda: urllib.request.urlopen(urllib.request.Request(mark, b"1", method="PUT")),
                "a bucket",
                60,
            )
            yield variables
        finally:
            server.kill()
            server.wait()


if __name__ == "__main__":
    missing = []
    programs = (partial(find_program, program) for program in PROGRAMS)
    for find in [*programs, find_delta_kernel, find_kafka]:
        try:
            find()
        except FileNotFoundError as error:
            missing.append(str(error))
    sys.exit("\n".join(missing) or 0)
