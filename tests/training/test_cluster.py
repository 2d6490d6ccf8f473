"""Training on a Dask cluster."""

import joblib
import pytest

import edge_ml
from edge_ml.training import search
from edge_ml.training.search import candidates
from tests.support.families import motors

distributed = pytest.importorskip("distributed")


@pytest.mark.slow
def test_a_dask_cluster_tries_the_candidates_and_finds_the_same_model(monkeypatch, tmp_path):
    monkeypatch.setattr(search, "propose", lambda *given: candidates.propose(*given)[1:4])

    def trained_on(backend):
        with joblib.parallel_config(backend=backend):
            edge_ml.train(motors(), window=64, chip="cortex-m0").save(tmp_path / backend)
        return (tmp_path / backend).read_bytes()

    cluster = distributed.LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, distributed.Client(cluster), distributed.get_task_stream() as stream:
        remote = trained_on("dask")
    assert sum("numbered" in str(task["key"]) for task in stream.data) == 3
    assert remote == trained_on("sequential")
