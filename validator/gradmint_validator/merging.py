"""Gets a round's merge from the workers: from one, or for a large round from all of them."""

from collections.abc import Callable
from functools import cached_property

from gradmint_protocol.reports import Merge
from gradmint_training.merge import outliers
from gradmint_training.public_model import MergeInputs
from gradmint_training.shared_merge import Progress, Store, scratch_inputs
from gradmint_validator.tasks import MergePass, MergeUpdates, Result, Stage, Work


class _Waiting(Exception):
    pass


class Merging:
    """`compute` gives a work's result if there is one yet, and `keep` stores a scratch blob that is pruned later."""

    def __init__(self, inputs: MergeInputs, slices: int, compute: Callable[[Work], Result | None], keep: Store) -> None:
        self.inputs, self._slices, self._compute, self._keep = inputs, slices, compute, keep
        self._whole = MergeUpdates(inputs=inputs)
        self.scratch: set[bytes] = set()

    def result(self) -> Merge | None:
        """Each call goes as far as the workers have got, and queues what comes next."""
        try:
            return self._all([self._whole])[0].merge if self._slices == 1 else self._shared()
        except _Waiting:
            return None

    def _all(self, works: list[Work]) -> list[Result]:
        results = [result for result in map(self._compute, works) if result and not result.error]
        self.scratch.update(blob for result in results for blob in result.blobs)
        if len(results) < len(works):
            raise _Waiting
        return results

    def _pass(self, stage: Stage, progress: Progress, slices: int) -> list[Result]:
        return self._all([MergePass(stage=stage, progress=progress, slice=slice) for slice in range(slices)])

    def _summed(self, progress: Progress) -> Progress:
        progress = progress.but(sums=())
        progress = progress.but(sums=tuple(each.blobs[0] for each in self._pass("add", progress, self._slices)))
        return progress.but(sums=self._pass("combine", progress, 1)[0].blobs)

    @cached_property
    def _start(self) -> Progress:
        self.scratch.add(inputs := self._keep(scratch_inputs(self.inputs)))
        return Progress(inputs=inputs, slices=self._slices)

    def _shared(self) -> Merge | None:
        surveyed = self._pass("survey", self._start, self._slices)
        progress = self._start.but(surveys=tuple(each.blobs[0] for each in surveyed))
        if any(each.jobs for each in surveyed):
            progress = self._summed(progress)
            cosines = {i: c for each in self._pass("agree", progress, self._slices) for i, c in each.cosines.items()}
            if odd := outliers(dict(sorted(cosines.items())), [update.size for update in self.inputs.updates]):
                progress = self._summed(progress.but(left_out=tuple(odd)))
        return self._pass("finish", progress, 1)[0].merge
