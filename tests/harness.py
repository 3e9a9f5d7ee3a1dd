"""Starts the built `neap` binary on loopback. NEAP_BINARY names another than target/debug/neap."""

import http.client
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
from openai import OpenAI

ROOT = Path(__file__).resolve().parents[1]
BINARY = Path(os.environ.get("NEAP_BINARY", ROOT / "target/debug/neap"))
STORY = "Tell a story about Mia the otter."
# Only ends a test that would otherwise hang.
PATIENCE_SECONDS = 120


@dataclass
class Replica:
    process: subprocess.Popen[str]
    port: int

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def metric(self, name: str) -> float:
        lines = get(self.port, "/metrics")[1].splitlines()
        return next(float(line.split()[1]) for line in lines if line.startswith(f"neap_{name} "))


@contextmanager
def serve(*flags: str) -> Iterator[Replica]:
    command = [str(BINARY), "serve", "--port", "0", "--device", "cpu", "--threads", "1", *flags]
    environment = {name: value for name, value in os.environ.items() if name != "NEAP_API_KEY"}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=subprocess.STDOUT, text=True, env=environment) as process:
        try:
            assert process.stdout
            announcement = next(line for line in process.stdout if line.startswith("Serving"))
            yield Replica(process, int(announcement.rsplit(":", 1)[1]))
        finally:
            process.kill()


def program(name: str) -> str:
    """Its path. Without it the test is skipped, which in CI is a failure."""
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    if path is None:
        assert os.environ.get("CI") != "true", f"{name} is not installed"
        pytest.skip(f"{name} is not installed")
    return str(path)


def connect(port: int) -> http.client.HTTPConnection:
    return http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_SECONDS)


def get(port: int, path: str) -> tuple[int, str]:
    with closing(connect(port)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()


def client(port: int, key: str = "unused") -> OpenAI:
    """It never retries, so that a lost request shows."""
    return OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key=key, max_retries=0, timeout=PATIENCE_SECONDS)


def wait_until(is_true: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not is_true():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)


def counting(first: int, last: int) -> str:
    return " ".join(map(str, range(first, last + 1)))
