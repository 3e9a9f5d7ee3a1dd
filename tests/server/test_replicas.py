"""Two replicas behind tools/haproxy.cfg."""

import json
import os
import socket
import subprocess
import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import Any

import pytest
from harness import PATIENCE_SECONDS, ROOT, STORY, Replica, client, connect, counting, get, program, serve, wait_until


@contextmanager
def cluster(drain_seconds: int) -> Iterator[tuple[int, dict[str, Replica]]]:
    haproxy = program("haproxy")
    flags = ("--drain", str(drain_seconds))
    # The proxy inherits a socket that is already listening, so no other program can take its port.
    with serve(*flags) as a, serve(*flags) as b, socket.create_server(("127.0.0.1", 0)) as listener:
        addresses = {
            "NEAP_LISTEN": f"fd@{listener.fileno()}",
            "NEAP_REPLICA_A": f"127.0.0.1:{a.port}",
            "NEAP_REPLICA_B": f"127.0.0.1:{b.port}",
        }
        command = [haproxy, "-db", "-f", str(ROOT / "tools/haproxy.cfg")]
        with subprocess.Popen(command, env=os.environ | addresses, pass_fds=[listener.fileno()]) as proxy:
            try:
                port = listener.getsockname()[1]
                assert get(port, "/health")[0] == 200
                yield port, {"a": a, "b": b}
            finally:
                proxy.kill()


@pytest.mark.parametrize("start", [[], [{"role": "system", "content": "Be brief."}]])
def test_a_conversation_stays_on_one_replica(start: list[dict[str, str]]) -> None:
    with cluster(0) as (port, _):
        create, used = client(port).chat.completions.with_raw_response.create, set()
        for first in range(1, 13):
            messages: Any = [*start, {"role": "user", "content": f"Count from {first} to {first + 20}."}]
            replicas = set()
            for _turn in range(3):
                response = create(model="toy", messages=messages, max_tokens=30)
                replicas.add(response.headers["x-replica"])
                messages += [response.parse().choices[0].message, {"role": "user", "content": "Sort 42 7 19."}]
            assert len(replicas) == 1
            used |= replicas
        assert used == {"a", "b"}


@pytest.mark.parametrize("content", ["你好 🦦", [{"type": "text", "text": "Hello"}], "long " * 1000])
def test_so_does_one_that_starts_unusually(content: Any) -> None:
    with cluster(0) as (port, _), closing(connect(port)) as connection:
        messages, replicas = [{"role": "user", "content": content}], set()
        for turn in range(6):
            connection.request("POST", "/v1/chat/completions", json.dumps({"messages": messages, "max_tokens": 1}))
            response = connection.getresponse()
            assert response.status == 200, response.read()
            response.read()
            replicas.add(response.headers["x-replica"])
            messages += [{"role": "assistant", "content": "Yes."}, {"role": "user", "content": f"Turn {turn}."}]
        assert len(replicas) == 1


def test_a_client_that_leaves_the_proxy_frees_its_place() -> None:
    with cluster(0) as (port, replicas), closing(connect(port)) as connection:
        endless = {"prompt": [5], "max_tokens": 4000, "ignore_eos": True, "threshold": 1}
        connection.request("POST", "/v1/completions", json.dumps(endless))
        wait_until(lambda: any(replica.metric("requests_running") for replica in replicas.values()))
        connection.close()
        wait_until(lambda: not any(replica.metric("requests_running") for replica in replicas.values()))
        assert sum(replica.metric("requests_cancelled_total") for replica in replicas.values()) == 1


@pytest.mark.parametrize("drain_seconds", [0, 3])
def test_draining_a_replica_loses_no_request(drain_seconds: int) -> None:
    with cluster(drain_seconds) as (port, replicas), ThreadPoolExecutor(8) as pool:
        done = threading.Event()
        served: list[str] = []

        def converse(number: int) -> None:
            create, turn = client(port).chat.completions.with_raw_response.create, 0
            while not done.is_set():
                turn += 1
                session = {"x-session-id": f"{number}-{turn}"}
                messages: Any = [{"role": "user", "content": "Count from 5 to 40."}]
                if turn % 2:
                    whole = create(model="toy", messages=messages, extra_headers=session)
                    headers, text = whole.headers, whole.parse().choices[0].message.content
                else:
                    chunks = create(model="toy", messages=messages, extra_headers=session, stream=True)
                    headers, text = chunks.headers, "".join(c.choices[0].delta.content or "" for c in chunks.parse())
                assert text == counting(5, 40)
                served.append(headers["x-replica"])

        clients = [pool.submit(converse, number) for number in range(8)]
        try:
            wait_until(lambda: min(Counter(served)[name] for name in replicas) >= 10)
            slow = client(port).chat.completions.with_raw_response.create(
                model="toy",
                messages=[{"role": "user", "content": STORY}],
                stream=True,
                max_tokens=100,
                extra_body={"ignore_eos": True, "threshold": 1},
            )
            leaving = replicas.pop(slow.headers["x-replica"])
            leaving.process.terminate()
            assert [chunk.choices[0].finish_reason for chunk in slow.parse()][-1] == "length"
            assert leaving.process.wait(PATIENCE_SECONDS) == 0
            before = len(served)
            wait_until(lambda: len(served) >= before + 40 or any(one.done() for one in clients))
        finally:
            done.set()
        for one in clients:
            one.result()
        assert set(served[-20:]) == set(replicas)
