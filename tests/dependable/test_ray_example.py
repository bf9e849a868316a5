import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_models.building import model, normal

EXAMPLE = Path(__file__).parents[2] / "examples" / "ray_batch_inference.py"


@pytest.fixture
def local_ray(monkeypatch):
    """A cluster that talks to nothing but the loopback address."""
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # on any system this means loopback only
    monkeypatch.setenv("RAY_worker_niceness", "0")  # or a busy machine starves the workers
    monkeypatch.setenv("RAY_DATA_PARQUET_FOOTER_NUM_ACTORS", "1")
    import ray

    # Even with the dashboard and usage statistics off, this server would query cloud metadata addresses.
    monkeypatch.setattr("ray._private.node.Node.start_api_server", lambda node, **_: setattr(node, "_webui_url", ""))
    options = {"num_cpus": 4, "num_gpus": 0, "resources": {"TPU": 0}, "object_store_memory": 200 << 20}
    context = ray.init("local", include_dashboard=False, **options)
    assert context.address_info["node_ip_address"] == "127.0.0.1"
    yield context.address_info["gcs_address"]
    ray.shutdown()


@pytest.mark.long
def test_workers_run_a_pickled_model(local_ray, tmp_path):
    from pyarrow import parquet, table

    x, weights = normal(300, 40), normal(40, 40) / 8
    built = model("(float[n, 40] x) => (y) { z = MatMul(x, w)  y = Tanh(z) }", w=weights)
    onnx.save(built, tmp_path / "model.onnx", save_as_external_data=True)
    parquet.write_table(table({"id": range(len(x)), "x": list(x)}), tmp_path / "rows.parquet")
    paths = [tmp_path / name for name in ("model.onnx", "rows.parquet", "results")]
    subprocess.run([sys.executable, EXAMPLE, *paths, "--address", local_ray], check=True, timeout=400)
    rows = sorted(parquet.read_table(paths[2]).to_pylist(), key=lambda row: row["id"])
    np.testing.assert_allclose([row["y"] for row in rows], np.tanh(x @ weights), atol=1e-5)
