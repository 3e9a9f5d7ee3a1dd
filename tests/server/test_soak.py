"""Mixed requests from 32 clients: 1,000, or as many as NEAP_SOAK_REQUESTS says. The full run has 10,000."""

import http.client
import json
import os
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from harness import STORY, Replica, connect, counting, get, serve, wait_until

CLIENTS = 32
WAVES = 5
REQUESTS_PER_WAVE = int(os.environ.get("NEAP_SOAK_REQUESTS", 1000)) // WAVES
# What the allocator may gain after the first wave. In the full run, a leak of 525 bytes a request exceeds it.
SLACK_BYTES = 4 << 20
CHAT = "/v1/chat/completions"
Body = dict[str, Any]


def asking(content: str, **fields: Any) -> Body:
    return {"messages": [{"role": "user", "content": content}], **fields}


MALFORMED: list[tuple[bytes, int]] = [
    (b'{"messages": [', 400),
    (b"\xff\xfe", 400),
    (b"[" * 2000, 400),
    (b" " * 70_000, 413),
    *(
        (json.dumps(body).encode(), 400)
        for body in (
            {},
            {"messages": [{"role": "user"}]},
            asking("Hi", temperature=-1),
            asking("Hi", max_tokens=10**6),
            asking("Hi", n=10**9),
            asking("Hi", stop=""),
            asking("Hi", response_format={"type": "json_object"}),
        )
    ),
]


def requests() -> list[Body]:
    history = [
        {"role": "user", "content": "Count from 1 to 20."},
        {"role": "assistant", "content": counting(1, 20)},
    ]
    return [
        *(asking(f"Count from {first} to {first + 8}.") for first in range(1, 20)),
        *(asking(f"Sort {first} 7 19.", logprobs=True) for first in range(40, 50)),
        *({"messages": [*history, {"role": "user", "content": f"Sort {first} 3."}]} for first in range(10, 20)),
        *(asking(STORY, temperature=1, seed=seed, max_tokens=6, steps=3) for seed in range(3)),
        asking("Count from 5 to 15.", stop=" 9"),
        asking("Say hello in Chinese.", decoder="2.1"),
        asking("Say hello in French.", decoder="2.2", block_length=16),
    ]


def answer(connection: http.client.HTTPConnection, body: Body, is_streamed: bool) -> str:
    connection.request("POST", CHAT, json.dumps(body | {"stream": is_streamed}))
    response = connection.getresponse()
    text = response.read().decode()
    assert response.status == 200, text
    if not is_streamed:
        return str(json.loads(text)["choices"][0]["message"]["content"])
    *events, last = (line.removeprefix("data: ") for line in text.split("\n") if line.startswith("data: "))
    assert last == "[DONE]"
    return "".join(json.loads(event)["choices"][0]["delta"].get("content", "") for event in events)


def work(port: int, cases: list[tuple[Body, str]], seeds: range) -> Counter[str]:
    kinds: Counter[str] = Counter()
    with closing(connect(port)) as connection:
        for seed in seeds:
            chance = random.Random(seed)
            kind = chance.choices(["whole", "streamed", "malformed", "cancelled", "cut short"], [42, 35, 15, 5, 3])[0]
            kinds[kind] += 1
            if kind == "malformed":
                raw, status = chance.choice(MALFORMED)
                connection.request("POST", CHAT, raw)
                response = connection.getresponse()
                assert (response.status, "error" in json.load(response)) == (status, True), raw[:80]
            elif kind == "cancelled":
                connection.request("POST", CHAT, json.dumps(asking(STORY, stream=True, trace=True, threshold=1)))
                with connection.getresponse() as response:
                    assert response.status == 200
                    for _ in range(chance.choice([1, 3])):
                        response.readline()
                connection.close()
            elif kind == "cut short":
                connection.request("POST", CHAT, b'{"messages"', {"Content-Length": "100"})
                connection.close()
            else:
                body, expected = chance.choice(cases)
                assert answer(connection, body, kind == "streamed") == expected, body
    return kinds


def own_memory(replica: Replica) -> int:
    status = Path(f"/proc/{replica.process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in status if line.startswith("RssAnon:"))


def test_no_server_error_no_wrong_answer_and_no_growth() -> None:
    with serve("--max-body-bytes", "65536") as replica, ThreadPoolExecutor(CLIENTS) as pool:
        with closing(connect(replica.port)) as connection:
            cases = [(body, answer(connection, body, False)) for body in requests()]
            # Buffers grow to fit the largest pass so far, so start with larger ones than the waves can make.
            prompts = [[300 + number] * 40 for number in range(16)]
            largest = {"prompt": prompts, "max_tokens": 64, "steps": 1, "logprobs": 1, "ignore_eos": True}
            connection.request("POST", "/v1/completions", json.dumps(largest))
            assert connection.getresponse().status == 200
        assert [text for _, text in cases[:19]] == [counting(first, first + 8) for first in range(1, 20)]

        kinds: Counter[str] = Counter()
        memory = []
        for start in range(0, WAVES * REQUESTS_PER_WAVE, REQUESTS_PER_WAVE):
            shares = [range(start + client, start + REQUESTS_PER_WAVE, CLIENTS) for client in range(CLIENTS)]
            kinds += sum(pool.map(partial(work, replica.port, cases), shares), Counter())
            wait_until(lambda: replica.metric("requests_running") + replica.metric("requests_queued") == 0)
            memory.append(own_memory(replica))
        print(f"{dict(kinds)}; kB after each wave: {[size >> 10 for size in memory]}")

        assert kinds.total() == WAVES * REQUESTS_PER_WAVE
        assert 'status="5' not in get(replica.port, "/metrics")[1]
        assert replica.metric("requests_cancelled_total") > 0
        assert replica.metric("cache_running_bytes") == 0
        assert memory[-1] <= memory[0] + SLACK_BYTES
