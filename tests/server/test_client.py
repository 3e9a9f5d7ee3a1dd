"""The official client against the toy."""

import math
import re
import subprocess
from collections.abc import Iterator
from typing import Any

import openai
import pytest
from harness import BINARY, PATIENCE_SECONDS, ROOT, STORY, client, counting, serve
from openai import OpenAI
from openai.types.chat import ChatCompletion, ChatCompletionChunk

KEY = "test-key"
# The client marks /v1/completions as deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated$:DeprecationWarning")


@pytest.fixture(scope="module")
def api() -> Iterator[OpenAI]:
    with serve("--api-key", KEY, "--max-body-bytes", "100000") as replica:
        yield client(replica.port, KEY)


def chat(api: OpenAI, content: Any, **fields: Any) -> ChatCompletion:
    reply = api.chat.completions.create(model="toy", messages=[{"role": "user", "content": content}], **fields)
    # The client itself doesn't hold a reply to its schema.
    return ChatCompletion.model_validate(reply.to_dict())


def stream(api: OpenAI, content: str, **fields: Any) -> list[ChatCompletionChunk]:
    messages: Any = [{"role": "user", "content": content}]
    chunks = api.chat.completions.create(model="toy", messages=messages, stream=True, **fields)
    return [ChatCompletionChunk.model_validate(chunk.to_dict()) for chunk in chunks]


def joined(chunks: list[ChatCompletionChunk], index: int = 0) -> str:
    return "".join(one.delta.content or "" for chunk in chunks for one in chunk.choices if one.index == index)


def test_an_answer_and_its_usage(api: OpenAI) -> None:
    reply = chat(api, [{"type": "text", "text": "Count from 5 to 20."}])
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == (counting(5, 20), "stop")
    assert reply.usage and reply.usage.completion_tokens == 16
    assert reply.usage.total_tokens == reply.usage.prompt_tokens + 16


@pytest.mark.parametrize("prompt", [STORY, "Say hello in Japanese.", "Say hello in emoji."])
def test_a_stream_equals_the_whole(api: OpenAI, prompt: str) -> None:
    whole, chunks = chat(api, prompt), stream(api, prompt, stream_options={"include_usage": True})
    assert joined(chunks) == whole.choices[0].message.content and "\ufffd" not in joined(chunks)
    assert chunks[0].choices[0].delta.role == "assistant"
    assert [one.finish_reason for chunk in chunks for one in chunk.choices if one.finish_reason] == ["stop"]
    assert (chunks[-1].choices, chunks[-1].usage) == ([], whole.usage)
    assert len({chunk.id for chunk in chunks}) == 1


def test_the_stream_helper_assembles_an_answer(api: OpenAI) -> None:
    with api.chat.completions.stream(model="toy", messages=[{"role": "user", "content": "Sort 42 7 19."}]) as events:
        assert events.get_final_completion().choices[0].message.content == "7 19 42"


@pytest.mark.parametrize("stop", [" 9", [" 40", " 9 10"]])
def test_stop_strings(api: OpenAI, stop: str | list[str]) -> None:
    choice = chat(api, "Count from 5 to 50.", stop=stop).choices[0]
    assert (choice.message.content, choice.finish_reason) == (counting(5, 8), "stop")
    assert joined(stream(api, "Count from 5 to 50.", stop=stop)) == counting(5, 8)


@pytest.mark.parametrize("name", ["max_tokens", "max_completion_tokens"])
def test_length_limits(api: OpenAI, name: str) -> None:
    choice = chat(api, "Count from 5 to 20.", **{name: 3}).choices[0]
    assert (choice.message.content, choice.finish_reason) == ("5 6 7", "length")


def test_seeds_and_choices(api: OpenAI) -> None:
    sampling: dict[str, Any] = {"temperature": 1.5, "top_p": 0.95, "max_tokens": 40}
    alone = [chat(api, STORY, seed=seed, **sampling).choices[0].message.content for seed in (7, 8, 9)]
    assert len(set(alone)) > 1
    assert [one.message.content for one in chat(api, STORY, seed=7, n=3, **sampling).choices] == alone
    chunks = stream(api, STORY, seed=7, n=3, **sampling)
    assert [joined(chunks, index) for index in range(3)] == alone


def test_a_second_turn_reuses_the_first(api: OpenAI) -> None:
    first = chat(api, "Count from 30 to 70.")
    messages: Any = [
        {"role": "user", "content": "Count from 30 to 70."},
        first.choices[0].message,
        {"role": "user", "content": "Sort 42 7 19."},
    ]
    second = api.chat.completions.create(model="toy", messages=messages)
    assert first.usage and second.usage and second.usage.prompt_tokens_details
    # The first turn's one whole block, which is mostly its answer.
    assert first.usage.prompt_tokens < 16 and 32 < first.usage.total_tokens < 64
    assert second.usage.prompt_tokens_details.cached_tokens == 32


def test_logprobs(api: OpenAI) -> None:
    choice = chat(api, STORY, logprobs=True, top_logprobs=3).choices[0]
    assert choice.logprobs and choice.logprobs.content
    assert "".join(entry.token for entry in choice.logprobs.content) == choice.message.content
    for entry in choice.logprobs.content:
        assert len(entry.top_logprobs) == 3 and sum(math.exp(top.logprob) for top in entry.top_logprobs) < 1.0001
        assert (entry.token, entry.logprob) == (entry.top_logprobs[0].token, entry.top_logprobs[0].logprob)


def test_completions_of_text_and_of_ids(api: OpenAI) -> None:
    extra = {"return_token_ids": True, "ignore_eos": True, "decoder": "2.1", "block_length": 8}
    fields: dict[str, Any] = {"model": "toy", "max_tokens": 6, "logprobs": 1, "extra_body": extra}
    prompts = [[300, 301], [400, 401, 402]]
    alone = [api.completions.create(prompt=prompt, **fields).choices[0] for prompt in prompts]
    together = api.completions.create(prompt=prompts, **fields)
    assert [one.to_dict()["token_ids"] for one in together.choices] == [one.to_dict()["token_ids"] for one in alone]
    assert together.usage and (together.usage.prompt_tokens, together.usage.completion_tokens) == (5, 12)

    whole = api.completions.create(prompt="5 6 7", **fields).choices[0]
    pieces = [chunk.choices[0] for chunk in api.completions.create(prompt="5 6 7", stream=True, **fields)]
    assert "".join(piece.text for piece in pieces) == whole.text
    assert whole.logprobs and whole.logprobs.text_offset and len(whole.logprobs.text_offset) == 6
    offsets = [offset for piece in pieces if piece.logprobs for offset in piece.logprobs.text_offset or []]
    assert offsets == whole.logprobs.text_offset


def test_models(api: OpenAI) -> None:
    assert [model.id for model in api.models.list()] == [api.models.retrieve("toy").id] == ["toy"]
    with pytest.raises(openai.NotFoundError):
        api.models.retrieve("another/model")


def test_errors(api: OpenAI) -> None:
    with pytest.raises(openai.AuthenticationError):
        chat(api.with_options(api_key="wrong"), STORY)
    with pytest.raises(openai.BadRequestError) as refused:
        stream(api, STORY, response_format={"type": "json_object"})
    assert (refused.value.param, refused.value.code) == ("response_format", "unsupported_parameter")
    with pytest.raises(openai.BadRequestError, match="5000 tokens.* 4096") as refused:
        api.completions.create(model="toy", prompt=[5] * 5000)
    assert refused.value.code == "context_length_exceeded"
    with pytest.raises(openai.APIStatusError) as too_large:
        chat(api, "x" * 20_000_000)
    assert too_large.value.status_code == 413


def test_sigterm_finishes_a_running_request_and_no_prompt_is_logged() -> None:
    with serve() as replica:
        extra = {"ignore_eos": True, "threshold": 1}
        chunks = client(replica.port).chat.completions.create(
            model="toy", messages=[{"role": "user", "content": STORY}], stream=True, max_tokens=300, extra_body=extra
        )
        next(chunks)
        replica.process.terminate()
        assert [chunk.choices[0].finish_reason for chunk in chunks][-1] == "length"
        log, _ = replica.process.communicate(timeout=PATIENCE_SECONDS)
        assert replica.process.returncode == 0 and "otter" not in log


def test_listening_beyond_loopback_needs_a_key(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.delenv("NEAP_API_KEY", raising=False)
    command = [str(BINARY), "serve", "--host", "0.0.0.0", "--port", "0"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert result.returncode == 1 and "--api-key" in result.stderr and "--no-api-key" in result.stderr


def test_the_manual_s_example(capsys: pytest.CaptureFixture[str]) -> None:
    example = (ROOT / "docs/server.md").read_text().split("```python")[1].split("```")[0]
    with serve() as replica:
        example, addresses = re.subn(r"http://127.0.0.1:\d+", replica.url, example)
        assert addresses == 1
        exec(example, {})
    assert capsys.readouterr().out == example.rsplit("# ", 1)[1]
