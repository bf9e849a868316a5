"""What a language model does while it loads, so that its first token comes soon."""

import threading

import pytest
from llm.checkpoints import TOKENS, write_checkpoint

import tensorweft as tw
from tensorweft.runtime import background


def test_a_second_load_has_read_all_that_its_first_token_needs_from_the_disk_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORWEFT_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("TENSORWEFT_CACHE_MB")
    folder, prompts = write_checkpoint(tmp_path / "model"), [list(TOKENS[:9])]
    expected = tw.generate.load(folder).decoder.generate(prompts, max_tokens=3)
    background.wait()

    decoder, before = tw.generate.load(folder).decoder, tw.stats()
    for file in (tmp_path / "cache" / "modules").iterdir():
        file.write_bytes(b"")
    assert decoder.generate(prompts, max_tokens=1) == [expected[0][:1]]
    assert (tw.stats().traces, tw.stats().plans_compiled) == (before.traces, before.plans_compiled)
    assert decoder.generate(prompts, max_tokens=3) == expected


def test_no_thread_goes_on_reading_weights_if_the_device_does_not_open(tmp_path, monkeypatch):
    def fail(_):
        raise tw.DeviceError("no GPU")

    monkeypatch.setattr("tensorweft.models.startup.get_device", fail)
    with pytest.raises(tw.DeviceError, match="no GPU"):
        tw.generate.load(write_checkpoint(tmp_path))
    assert [thread for thread in threading.enumerate() if thread.name.startswith("tensorweft-weights")] == []
