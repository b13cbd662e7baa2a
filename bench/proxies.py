"""Starts tsugi and nginx with equivalent forwarding configurations."""

import ctypes
import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.upstream import Upstream
from bench.workloads import MODEL, Workload

CERTIFICATE = "provider.pem"
# By default glibc returns each large body's memory to the OS, so the next body causes page faults.
MALLOC_NO_TRIM_ENV = {"GLIBC_TUNABLES": "glibc.malloc.trim_threshold=1073741824:glibc.malloc.mmap_max=0"}


class BenchError(Exception):
    """An error that invalidates the measurements."""


@dataclass(frozen=True)
class BenchOptions:
    tsugi: Path
    proxy_core: int
    load_core: int
    rounds: int
    seconds: int


@dataclass(frozen=True)
class Server:
    name: str
    pid: int
    port: int

    def get_cpu_seconds(self) -> float:
        """Returns the user and system CPU time of all threads."""
        clock = ctypes.c_int()
        if ctypes.CDLL(None).clock_getcpuclockid(self.pid, ctypes.byref(clock)) != 0:
            raise BenchError(f"{self.name} has exited")
        return time.clock_gettime(clock.value)

    def get_resident_bytes(self) -> int:
        return int(Path(f"/proc/{self.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@dataclass(frozen=True)
class BenchEnvironment:
    """A workload's mock upstream, and the working directory of the proxies."""

    options: BenchOptions
    workload: Workload
    directory: Path
    upstream: Upstream

    @property
    def settings_path(self) -> Path:
        return self.directory / "tsugi.toml"

    @property
    def ledger_path(self) -> Path:
        return self.directory / "tsugi.db"

    @property
    def scheme(self) -> str:
        return "https" if self.workload.tls else "http"


@contextmanager
def create_environment(workload: Workload, options: BenchOptions) -> Iterator[BenchEnvironment]:
    with (
        tempfile.TemporaryDirectory(prefix="tsugi-bench-") as directory,
        Upstream(workload, Path(directory, CERTIFICATE)) as upstream,
    ):
        yield BenchEnvironment(options, workload, Path(directory), upstream)


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def start_server(
    command: list[str], port: int, core: int, environment: BenchEnvironment, **env: str
) -> Iterator[Server]:
    name = Path(command[0]).name
    log_path = environment.directory / f"{name}.log"
    pinned = ["taskset", "--cpu-list", str(core), shutil.which(command[0]) or name, *command[1:]]
    with log_path.open("w") as log, subprocess.Popen(pinned, env=env, stdout=log, stderr=log) as process:
        try:
            deadline = time.monotonic() + 10
            while not is_listening(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise BenchError(f"{name} did not start:\n{log_path.read_text()}")
                time.sleep(0.0005)
            yield Server(name, process.pid, port)
        finally:
            process.kill()


def start_redis(environment: BenchEnvironment) -> AbstractContextManager[Server]:
    port = find_free_port()
    command = [
        "redis-server",
        "--bind",
        "127.0.0.1",
        "--port",
        str(port),
        "--dir",
        str(environment.directory),
    ]
    return start_server([*command, "--save", ""], port, environment.options.load_core, environment)


@contextmanager
def start_tsugi(environment: BenchEnvironment) -> Iterator[Server]:
    workload, port = environment.workload, find_free_port()
    with ExitStack() as stack:
        url = (
            f'url = "redis://127.0.0.1:{stack.enter_context(start_redis(environment)).port}"'
            if workload.redis
            else ""
        )
        environment.settings_path.write_text(f"""
[server]
listen = "127.0.0.1:{port}"
threads = 1

[store]
path = "{environment.ledger_path.name}"
{url}

[spend]
daily_limit_usd = 1000000

[providers.bench]
dialect = "{workload.dialect}"
base_url = "{environment.scheme}://127.0.0.1:{environment.upstream.port}/api"
{f'ca_file = "{CERTIFICATE}"' if workload.tls else ""}

[models.{MODEL}]
provider = "bench"
window = {workload.context_window}
max_output = 16000
price = {{ input = 2.0, output = 12.0 }}

{workload.extra_settings}
""")
        command = [str(environment.options.tsugi), "serve", "--config", str(environment.settings_path)]
        yield stack.enter_context(start_server(command, port, environment.options.proxy_core, environment))


def start_nginx(environment: BenchEnvironment, tuned: bool = True) -> AbstractContextManager[Server]:
    workload, port = environment.workload, find_free_port()
    verification = f"proxy_ssl_verify on; proxy_ssl_trusted_certificate {CERTIFICATE};"
    config = environment.directory / "nginx.conf"
    temporary_paths = " ".join(
        f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    config.write_text(f"""
daemon off;
master_process off;
pid nginx.pid;
events {{ worker_connections {3 * workload.connections + 1024}; }}
http {{
  access_log off;
  {temporary_paths}
  client_max_body_size 64m;
  client_body_buffer_size {len(workload.request) + 4096};
  proxy_max_temp_file_size 0;
  keepalive_requests 1000000000;
  upstream provider {{
    server 127.0.0.1:{environment.upstream.port};
    keepalive {workload.connections};
    keepalive_requests 1000000000;
  }}
  server {{
    listen 127.0.0.1:{port};
    location / {{
      proxy_pass {environment.scheme}://provider;
      proxy_ssl_protocols TLSv1.3;
      proxy_ssl_name localhost;
      {verification if workload.tls else ""}
      proxy_read_timeout 5m;
      proxy_http_version 1.1;
      proxy_set_header Connection "";
      proxy_buffering {"off" if workload.reply.streamed else "on"};
    }}
  }}
}}
""")
    command = ["nginx", "-p", str(environment.directory), "-c", str(config), "-e", "stderr"]
    return start_server(
        command, port, environment.options.proxy_core, environment, **(MALLOC_NO_TRIM_ENV if tuned else {})
    )


Launcher = Callable[[BenchEnvironment], AbstractContextManager[Server]]
