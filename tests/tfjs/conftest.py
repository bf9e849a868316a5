import os

import pytest
from tfjs.building import write
from tfjs.oracle import Recording, assert_matches

import tensorweft as tw


@pytest.fixture(scope="session")
def reference():
    recording = Recording(live=bool(os.environ.get("TENSORWEFT_RECORD")))
    yield recording
    if recording.live:
        recording.save()


@pytest.fixture
def load(tmp_path):
    return lambda saved: tw.tfjs.load_model(write(tmp_path, **saved))


@pytest.fixture
def compare(reference, load):
    """Runs a saved model on each of `calls` in turn, here and in TF.js, and returns it."""

    def run(saved, *calls):
        model = load(saved)
        assert_matches([model.predict(x) for x in calls], reference("model", calls=calls, **saved))
        return model

    return run
