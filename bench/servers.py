"""Starts a server that logs its port, with no inherited environment variables."""

import json
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from bench.proxies import BenchError

LISTENING_PATTERN = r"listening on http://[\d.]+:(\d+)"


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen[bytes]
    port: int
    log: Path

    def get_resident_mb(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmRSS:")[2].split()[0]) / 1024

    def fetch_stats(self) -> Any:
        connection = HTTPConnection("127.0.0.1", self.port, timeout=30)
        connection.request("GET", "/mock/stats")
        return json.load(connection.getresponse())

    def stop(self) -> bool:
        """Terminates the process. Returns True if it exits with status 0 and no sanitizer report."""
        self.process.terminate()
        return self.process.wait(60) == 0 and b"Sanitizer" not in self.log.read_bytes()


@contextmanager
def start_server(
    command: list[str | Path],
    log: Path,
    ready_pattern: str = LISTENING_PATTERN,
    env: dict[str, str] | None = None,
) -> Iterator[Server]:
    with (
        log.open("w") as output,
        subprocess.Popen(command, env=env or {}, stdout=output, stderr=output) as process,
    ):
        try:
            deadline = time.monotonic() + 30
            while not (address := re.search(ready_pattern, log.read_text())):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise BenchError(f"{command[0]} did not start:\n{log.read_text()}")
                time.sleep(0.05)
            yield Server(process, int(address[1]), log)
        finally:
            process.kill()
