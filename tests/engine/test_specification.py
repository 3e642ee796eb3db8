import pytest
from blake3 import blake3

from gradmint_engine.config import tensor_specs
from gradmint_engine.selftest import CASES, OPTIMISER, QUICK_STEPS, step_inputs, stored_vectors
from support import second_engine


@pytest.mark.parametrize("name", CASES)
def test_a_second_implementation_of_the_docs_gives_the_stored_vectors(name):
    case, hasher = CASES[name], blake3()
    state = second_engine.first_state(case.config, tensor_specs(case.config), 0)
    for age in range(1, QUICK_STEPS + 1):
        batches, *rest = step_inputs(case, age)
        hasher.update(second_engine.step(case.config, OPTIMISER, state, batches.numpy(), *rest))
    assert hasher.hexdigest() == stored_vectors()[name][0]
