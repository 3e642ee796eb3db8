"""A stint that one device mines and another audits."""

import pytest
import torch

from gradmint_node.rig import Hardware, Rig
from gradmint_node.sizing import Storage
from gradmint_protocol.reports import Evidence
from gradmint_training.evidence import judge
from gradmint_training.job import Learner
from gradmint_training.opening import open_job
from gradmint_training.public_model import MergeInputs, next_model, updates_of
from gradmint_training.replay import replay
from gradmint_training.spot_check import spot_check
from gradmint_training.task import Task, Workshop, proven_engine
from support.tiny import AUDITOR, EVERY_PART, STEPS, TinyRun, commitments, draws


def check_against_the_cpu(device, folder):
    with pytest.raises(RuntimeError, match="two devices"):
        torch.ones(2, device=device) + torch.ones(2)
    run = TinyRun(EVERY_PART)
    jobs = run.stint(None, None)
    rig, carried = Rig(run.spec, run.fetch, Hardware(device), folder), None
    rig.storage = Storage(in_memory=1, on_disk=1, carries_on_disk=True)
    auditor = Workshop(run.spec, run.fetch, proven_engine(run.spec, device))
    assert rig.workshop.engine.device.type == auditor.engine.device.type == device

    for job in jobs:
        finished = rig.train(Task(rig.workshop, job.commitment.job), carried, Learner(), lambda step, record: None)
        assert (finished.trace, finished.update) == (job.finished.trace, job.finished.update)
        for draw in (next(draws(step)) for step in (1, STEPS - 1)):
            assert open_job(finished, draw) == open_job(job.finished, draw)
            checked = job.commitment, run.open(job, draw), AUDITOR
            finding = spot_check(auditor, *checked)
            assert finding == spot_check(run.auditor, *checked) and not (finding.fraud or finding.doubt)
        carried = finished.after

    first = jobs[0].commitment
    inputs = MergeInputs(model=first.job.model, outer=bytes(32), updates=updates_of([first]))
    merge = next_model(auditor, inputs, run.store)
    assert (merge.model, merge.eval_loss) == (run.summaries[1].model, run.summaries[1].eval_loss)
    assert replay(auditor, commitments(jobs), AUDITOR) == replay(run.auditor, commitments(jobs), AUDITOR)
    assert judge(auditor, Evidence(commitments=commitments(jobs))) is None
    rig.release()
