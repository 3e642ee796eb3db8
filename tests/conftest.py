import json
import os

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

from gradmint_cli.main import THREAD_WAITS

os.environ.update(THREAD_WAITS)
# Each core has a test process already, and threads that wait for each other make tiny operations far slower.
os.environ["OMP_NUM_THREADS"] = "1"
settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def small_devnet(tmp_path_factory, worker_id):
    """A finished run of four rounds, with two honest miners and a slashed one. Copy its folder before changing it."""
    from support.devnet import Finished, run_devnet
    from support.manual import shown

    base = tmp_path_factory.getbasetemp()
    shared = (base if worker_id == "master" else base.parent) / "small_devnet"
    with FileLock(shared.with_suffix(".lock")):
        if not (saved := shared / "result.json").exists():
            finished = run_devnet(
                shared, *shown("gradmint devnet"), "--rounds", 4, "--miners", 2, "--cheat", "skip-steps"
            )
            saved.write_text(json.dumps(finished.result))
    return Finished(shared, json.loads(saved.read_text()))
