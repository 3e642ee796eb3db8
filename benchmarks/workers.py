"""Spot checks a second with one audit worker and with two: separate processes on Redis, one thread each.

python benchmarks/workers.py
"""

import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from gradmint_cli.devnet.layout import Layout
from gradmint_cli.devnet.plan_run import plan_run
from gradmint_network.server import serving
from gradmint_network.transport import Transport
from gradmint_protocol.chain import RunId
from gradmint_protocol.hashing import ZERO_HASH, derive
from gradmint_protocol.messages import Commitment, Job, Opening, Seat
from gradmint_protocol.records import NOBODY
from gradmint_training.job import train
from gradmint_training.opening import open_job
from gradmint_training.task import Task, Workshop, make_engine
from gradmint_validator.api import validator_app
from gradmint_validator.service import Service, Setup
from gradmint_validator.tasks import Request, SpotCheck
from support.by_hand import options
from support.devnet import GRADMINT
from support.redis import redis_server

CHECKS = 60


def main() -> None:
    with ExitStack() as stack:
        folder, broker = Path(stack.enter_context(tempfile.TemporaryDirectory())), stack.enter_context(redis_server())
        launch = plan_run(Layout(folder), options(folder, {}))
        service = Service(Setup((), folder, broker=broker, device=None), Transport(), threading.Event())
        url, spec, put = stack.enter_context(serving(validator_app(service))), launch.spec, service.store.put
        launch.publish(service.store)

        seat = Seat(miner=ZERO_HASH, wallet=NOBODY, size=1, lanes=1, first_round=1, last_round=1, shard=0, bonded=True)
        run = RunId(chain=0, contract=NOBODY, number=0)
        job = Job(run=run, spec=spec.hash(), round=1, progress=0, model=spec.first_model, seat=seat)
        workshop = Workshop(spec, service.read_blob, make_engine(spec, compile="never"))
        finished = train(Task(workshop, job), None, keep=range(1, spec.work.steps))
        commitment = Commitment(job=job, trace=put(finished.trace.encode()), update=put(finished.update))

        def rate(name: str) -> float:
            draws = [derive("benchmark", name, index) for index in range(CHECKS)]
            openings = [
                Opening(commitment=commitment.hash(), draw=d, contents=put(open_job(finished, d))) for d in draws
            ]
            checks = [SpotCheck(commitment=commitment, opening=opening, public_loss=None) for opening in openings]
            requests = [Request(spec=spec.hash(), auditor=NOBODY, sources=(), work=check) for check in checks]
            began, wake = time.monotonic(), threading.Event()
            while not all(results := [service.dispatcher.result(r.work, lambda r=r: r, wake) for r in requests]):
                time.sleep(0.05)
            assert all(result.proof != ZERO_HASH for result in results), results
            return CHECKS / (time.monotonic() - began)

        for workers in (1, 2):
            command = [*GRADMINT, "validator", "worker", "--broker", broker, "--url", url, "--queue", "live"]
            # With no compiler both workers stay on one path, and none starts compiling beside them.
            environment = os.environ | {"OMP_NUM_THREADS": "1", "CXX": "none", "GRADMINT_CACHE": str(folder)}
            stack.callback(subprocess.Popen([*command, "--dir", folder / f"worker{workers}"], env=environment).kill)
            time.sleep(8)
            rate(f"warming {workers}")
            print(f"{workers} workers: {rate(f'timing {workers}'):.1f} spot checks a second", flush=True)


if __name__ == "__main__":
    main()
