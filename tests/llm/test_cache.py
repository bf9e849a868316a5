import numpy as np
import pytest
from llm.tiny import empty_past, feeds, llama
from onnx_models.building import assert_same, model, normal, reference, relative_l2

import tensorweft as tw
from tensorweft.runtime import growth


class Pair:
    """Steps a model on the device beside onnxruntime. A past is the pair of their caches."""

    def __init__(self, built, oracle=None, batch=1):
        self.ours, self.theirs = tw.InferenceSession(built), reference(oracle or built)
        self.empty = empty_past(self.ours, batch), empty_past(self.theirs, batch)

    def step(self, ids, past, error=1e-5):
        ours = self.ours.run_on_device(None, feeds(self.ours, ids, past[0]))
        theirs = self.theirs.run(None, feeds(self.theirs, ids, past[1]))
        assert relative_l2(np.asarray(ours[0]), theirs[0]) < error
        return ours[1:], theirs[1:]


@pytest.fixture
def copies(monkeypatch):
    """Grows by one for each cache that is copied."""
    made, original = [], growth.extended_copy
    monkeypatch.setattr(growth, "extended_copy", lambda *args: made.append(1) or original(*args))
    return made


def assert_caches_agree(past):
    assert_same([np.asarray(cache) for cache in past[0]], past[1])


def test_a_step_neither_copies_nor_traces_nor_compiles(both_limits, copies):
    pair = Pair(llama())
    past = pair.step([[1]], pair.step([[5, 6, 7]], pair.empty))
    before, copied = tw.stats(), len(copies)
    for token in range(20):
        past = pair.step([[token]], past)
    after = tw.stats()
    assert (after.traces, after.plans_compiled, len(copies)) == (before.traces, before.plans_compiled, copied)
    assert after.dispatches - before.dispatches == 20 * (2 * 5 + 2)
    assert_caches_agree(past)


def test_one_past_fed_twice_gives_two_right_results():
    pair = Pair(llama(), batch=2)
    root = pair.step([[5, 6, 7], [1, 2, 3]], pair.empty)
    left, right = pair.step([[1], [2]], root), pair.step([[8], [9]], root)
    swapped = [tw.take(cache, tw.asarray([1, 0]), axis=0) for cache in left[0]], [cache[::-1] for cache in left[1]]
    for past in [*(pair.step([[3], [4]], past) for past in (left, right, swapped)), root, left]:
        assert_caches_agree(past)


def test_a_cache_outgrows_its_room(monkeypatch, copies):
    monkeypatch.setattr(growth, "_SPARE_ROWS", 3)
    pair = Pair(llama(num_hidden_layers=1))
    past = pair.step([[1]], pair.empty)
    for token in range(11):
        past = pair.step([[token]], past)
    assert 2 < len(copies) <= 2 * 3
    assert_caches_agree(pair.step([[4, 5, 6, 7, 8, 9, 1, 2, 3]], past))


def test_a_cache_that_outgrows_its_room_is_not_held_twice(monkeypatch):
    monkeypatch.setattr(growth, "_SPARE_ROWS", 0)
    pair = Pair(llama())
    short = pair.step([[1] * 32], pair.empty)
    long = pair.step([[2] * 16], short)
    pair.step([[3] * 16], short)
    held_with_both = tw.memory().bytes_in_use
    del short
    assert held_with_both - tw.memory().bytes_in_use < 1024  # a status word, where each cache has 4 KB
    assert_caches_agree(long)


def test_half_precision_caches(both_limits):
    pair = Pair(llama(dtype=np.float16), oracle=llama())
    past = pair.step([[5, 6, 7]], pair.empty, error=5e-3)
    pair.step([[2]], pair.step([[1]], past, error=5e-3), error=5e-3)


def test_a_padded_batch():
    pair = Pair(llama(num_hidden_layers=1), batch=2)
    ours, theirs = pair.step([[5, 6, 7], [1, 2, 0]], pair.empty)
    mask = {"attention_mask": np.array([[1, 1, 1, 1], [1, 1, 0, 1]])}
    found = pair.ours.run_on_device(None, feeds(pair.ours, [[1], [2]], ours) | mask)
    assert_same([np.asarray(x) for x in found], pair.theirs.run(None, feeds(pair.theirs, [[1], [2]], theirs) | mask))


def test_the_exporters_way_of_counting_tokens_needs_no_read_back(copies):
    """They take the total from the mask's shape, rotate outside attention, and join each sum to its norm."""
    text = """(float[b,n,32] x, int64[b,t] attention_mask, int64[b,n] positions, float[b,1,p,16] k, float[b,1,p,16] v)
    => (float[b,n,32] y, float[b,1,t,16] longer_k, float[b,1,t,16] longer_v) <int64[1] ones = {1}, int64 one = {1}> {
        counts = ReduceSum(attention_mask, ones)
        wide_lasts = Sub(counts, ones)
        lasts = Cast<to=6>(wide_lasts)
        shape = Shape(attention_mask)
        wide_total = Gather(shape, one)
        total = Cast<to=6>(wide_total)
        q = com.microsoft.RotaryEmbedding(x, positions, cos, sin)
        narrow = MatMul(x, w)
        turned = com.microsoft.RotaryEmbedding(narrow, positions, cos, sin)
        a, longer_k, longer_v = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>(
            q, turned, narrow, k, v, lasts, total)
        y = com.microsoft.SkipSimplifiedLayerNormalization<epsilon=1e-5>(a, x, gain)
    }"""
    built = model(text, cos=np.cos(normal(20, 8)), sin=np.sin(normal(20, 8)), w=normal(32, 16) / 6, gain=normal(32))
    ours, theirs, traces = tw.InferenceSession(built), reference(built), tw.stats().traces
    found = expected = [None, *normal(2, 2, 1, 0, 16)]
    for count in (3, 1, 1, 1, 1):
        held = expected[1].shape[2]
        given = {"x": normal(2, count, 32) + held / 9, "attention_mask": np.ones((2, held + count), np.int64)}
        given["positions"] = np.tile(np.arange(held, held + count), (2, 1))
        with tw.profile() as profile:
            found = ours.run_on_device(None, given | {"k": found[1], "v": found[2]})
        expected = theirs.run(None, given | {"k": expected[1], "v": expected[2]})
        assert not {"host", "download"} & {event.category for event in profile.events}
        assert_same(np.asarray(found[0]), expected[0])
    assert (tw.stats().traces - traces, len(copies)) == (2, 2)


PLAIN = """
(float[b,2,n,8] q, float[b,2,n,8] k, float[b,2,n,8] v, float[b,2,p,8] past_k, float[b,2,p,8] past_v)
=> (float[b,2,n,8] y, float[b,2,t,8] present_k, float[b,2,t,8] present_v) {
    present_k = Concat<axis=-2>(past_k, k)
    present_v = Concat<axis=2>(past_v, v)
    turned = Transpose<perm=[0,1,3,2]>(present_k)
    scores = MatMul(q, turned)
    weights = Softmax(scores)
    y = MatMul(weights, present_v)
}"""


@pytest.mark.parametrize(
    "detour", ["present_v = Concat<axis=2>(past_v,", "p = Concat<axis=2>(past_v)  present_v = Concat<axis=2>(p,"]
)
def test_a_plain_graph_that_concatenates_its_past_grows_in_place(copies, detour):
    built = model(PLAIN.replace("present_v = Concat<axis=2>(past_v,", detour))
    ours, theirs = tw.InferenceSession(built), reference(built)
    found = expected = [None, *normal(2, 3, 2, 4, 8)]
    for step, count in enumerate([1, 1, 3, 1]):
        new = dict(zip("qkv", normal(3, 3, 2, count, 8) + step / 4, strict=True))
        found = ours.run_on_device(None, new | {"past_k": found[1], "past_v": found[2]})
        expected = theirs.run(None, new | {"past_k": expected[1], "past_v": expected[2]})
        assert_same(np.asarray(found[0]), expected[0])
    assert len(copies) == 2
    # One tensor as both pasts, and as an input that is read while they are written.
    twice = ours.run_on_device(None, new | {"past_k": found[1], "past_v": found[1]})
    assert_same([np.asarray(x) for x in twice], theirs.run(None, new | {"past_k": expected[1], "past_v": expected[1]}))


def test_new_rows_may_be_computed_from_the_past():
    text = """(float[p,4] past, float[n,4] other) => (float[t,4] present) {
        rows = Add(past, other)
        present = Concat<axis=0>(past, rows)
    }"""
    session, expected = tw.InferenceSession(model(text)), normal(1, 4)
    found = expected
    for _ in range(3):
        [found] = session.run_on_device(None, {"past": found, "other": found})
        expected = np.concatenate([expected, 2 * expected])
    assert_same(np.asarray(found), expected)
