"""Sequences that run together, share pages, wait for them and hang up."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from llm.checkpoints import TOKENS, VOCABULARY, write_checkpoint

import tensorweft as tw
from tensorweft.generate import paged_engine
from tensorweft.generate.pages import PageAllocator, PageTable
from tensorweft.runtime import background
from tensorweft.runtime.devices import gpu_of


@pytest.fixture
def load(tmp_path):
    return lambda case="llama", **options: (
        tw.generate.load(write_checkpoint(tmp_path, case, max_position_embeddings=4096), **options).decoder
    )


def prompts(lengths, seed=0):
    generator = np.random.default_rng(seed)
    return [generator.integers(VOCABULARY, size=length).tolist() for length in lengths]


def assert_greedy(oracle, prompt, tokens):
    """Each token is the likeliest in one pass over the sequence alone, up to rounding."""
    logits = oracle.logits(prompt + tokens)[len(prompt) - 1 : -1]
    np.testing.assert_allclose(logits[np.arange(len(tokens)), tokens], logits.max(axis=1, initial=-np.inf), atol=1e-4)


def pages_in_use(decoder):
    allocator = decoder._scheduler.engine.allocator
    return allocator.total - allocator.available


def test_a_greedy_step_and_its_token_are_one_submission(load, monkeypatch):
    decoder, raw, submissions = load(), gpu_of(tw.default_device()).raw, []
    prompt, submit = prompts([5])[0], raw.submit
    request = decoder.submit(prompt)
    tokens = [next(request).id for _ in range(4)]
    background.wait()
    monkeypatch.setattr(raw, "submit", lambda *commands: submissions.append(submit(*commands)))
    tokens += [next(request).id for _ in range(6)]
    assert len(submissions) == 6
    request.cancel()
    assert_greedy(decoder, prompt, tokens)


def test_tokens_do_not_depend_on_the_batch(load, monkeypatch):
    with tw.use_device("cpu"):
        oracle = load()
    monkeypatch.setattr(paged_engine, "CHUNK", 32)
    monkeypatch.setattr(paged_engine, "_FIRST_BYTES", 0)
    monkeypatch.setattr(paged_engine, "_FIRST_TOKENS", 64)
    decoder, batch = load(), [*prompts([1, 45, 3, 17, 16]), TOKENS[:33], TOKENS[:40]]
    answers = decoder.generate(batch, max_tokens=6)
    assert [len(answer) for answer in answers] == [6] * 7
    for prompt, answer in zip(batch, answers, strict=True):
        assert_greedy(oracle, prompt, answer)
    assert decoder._scheduler.engine.allocator.total > 4  # the cache has grown on the way
    background.wait()
    tokens = decoder.stream([7], max_tokens=12)
    [next(tokens) for _ in range(6)]
    background.wait()
    before = tw.stats().dispatches
    next(tokens)
    assert tw.stats().dispatches - before <= 2 * 5 + 8  # five for each layer


@pytest.mark.parametrize("case", ["llama", "lfm2"])
def test_a_prompt_pays_only_for_its_new_pages(case, load, on_numpy):
    decoder, oracle = load(case), load(case)
    [answer] = decoder.generate([TOKENS[:45]], max_tokens=5)
    for prompt, cached in (
        ([*TOKENS[:45], *answer, 9], 48),
        (TOKENS[:32], 16),
        ([*TOKENS[:20], 1] * 2, 16),
        (TOKENS[16:], 0),
    ):
        request = decoder.submit(prompt, max_tokens=3)
        assert_greedy(oracle, prompt, [token.id for token in request])
        assert (request.cached_tokens, request.finish_reason) == (cached, "length")
    twins = [decoder.submit(TOKENS[::-1][:33], max_tokens=2) for _ in range(2)]
    assert list(twins[0]) == list(twins[1]) and twins[1].cached_tokens == 32
    assert pages_in_use(decoder) == 0


def test_a_full_cache_makes_sequences_wait(load, on_numpy):
    decoder, oracle, batch = load(cache_tokens=64), load(), prompts([14, 15, 30, 9, 50])
    for prompt, answer in zip(batch, decoder.generate(batch, max_tokens=20), strict=True):
        assert len(answer) == min(20, 64 - len(prompt))
        assert_greedy(oracle, prompt, answer)
    with pytest.raises(tw.ArgumentError, match="no room in a context of 64"):
        decoder.submit([1] * 64)


def test_a_cache_that_cannot_grow_fails_only_what_is_too_long(load, on_numpy, monkeypatch):
    monkeypatch.setattr(paged_engine, "_FIRST_BYTES", 0)
    monkeypatch.setattr(paged_engine, "_FIRST_TOKENS", 32)
    decoder = load()
    model = decoder._scheduler.engine._model
    resize = model.resize_cache

    def resize_within_limit(pages):
        if pages > 3:
            raise tw.OutOfMemoryError("full")
        resize(pages)

    monkeypatch.setattr(model, "resize_cache", resize_within_limit)
    first, too_long, last = (decoder.submit(prompt, max_tokens=3) for prompt in prompts([40, 60, 20]))
    assert len(list(last)) == len(list(first)) == 3
    with pytest.raises(tw.OutOfMemoryError, match="cache of 60 tokens"):
        next(too_long)


def test_ending_early_frees_the_pages(load, on_numpy):
    decoder = load()
    cancelled, dropped, stream = decoder.submit(TOKENS), decoder.submit([1, 2]), decoder.stream([3])
    next(stream)
    assert pages_in_use(decoder) == 7 and cancelled.is_ready and decoder.step()
    cancelled.cancel()
    del dropped
    stream.close()
    assert pages_in_use(decoder) == 0 and not decoder.step()
    assert cancelled.finish_reason == "cancelled" and len(list(cancelled)) == 1


def test_an_interrupted_step_is_done_again(load, on_numpy, monkeypatch):
    decoder = load()
    request, model = decoder.submit(TOKENS[:20], max_tokens=6), decoder._scheduler.engine._model
    tokens = [next(request).id for _ in range(2)]

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(model, "decode", interrupt)
        next(request)
    tokens += [token.id for token in request]
    assert len(tokens) == 6
    assert_greedy(decoder, TOKENS[:20], tokens)


@pytest.mark.parametrize(("device", "requests"), [("cpu", 48), pytest.param("webgpu", 2000, marks=pytest.mark.long)])
def test_many_clients_with_random_lengths_and_hang_ups(load, device, requests):
    with tw.use_device("cpu"):
        oracle = load()
    with tw.use_device(device):
        decoder = load(cache_tokens=512)
    memory, lock = [], threading.Lock()

    def client(number):
        generator = random.Random(number)
        prompt = TOKENS[: generator.choice([0, 16, 35])] + prompts([generator.randint(1, 20)], number)[0]
        request, wanted = decoder.submit(prompt, max_tokens=12), generator.choice([0, 1, 5, 12, 12])
        tokens = [next(request).id for _ in range(wanted)]
        request.cancel()
        with lock:
            memory.append(tw.memory().bytes_in_use)
        return prompt, tokens

    with ThreadPoolExecutor(32) as clients:
        answers = list(clients.map(client, range(requests)))
    for prompt, tokens in answers:
        assert_greedy(oracle, prompt, tokens)
    assert pages_in_use(decoder) == 0
    assert max(memory[requests // 2 :]) <= max(memory[: requests // 2]) + (1 << 20)


def test_a_page_is_shared_only_with_the_tokens_that_it_holds():
    generator, allocator, contents, tables = random.Random(0), PageAllocator(), {}, []
    allocator.grow(12)
    for _ in range(2000):
        tokens = [token for _ in range(generator.randint(1, 4)) for token in [generator.randrange(2)] * 16]
        table = PageTable(generator.randrange(2))
        allocator.share_prefix(table, tokens)
        shared = len(table.pages)
        assert [contents[page] for page in table.pages] == [
            (table.root, tokens[: 16 * at + 16]) for at in range(shared)
        ]
        while len(tokens) // 16 - shared > allocator.available or (tables and generator.random() < 0.4):
            allocator.release(tables.pop(generator.randrange(len(tables))))
        allocator.extend(table, len(tokens) // 16 - shared)
        assert not {page for other in tables for page in other.pages} & set(table.pages[shared:])
        contents |= {page: (table.root, tokens[: 16 * at + 16]) for at, page in enumerate(table.pages)}
        table.computed = len(tokens)
        allocator.publish(table, tokens)
        tables.append(table)
