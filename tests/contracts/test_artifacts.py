import json

import pytest

from gradmint_contracts import events
from gradmint_contracts.abi import ARTIFACTS, artifact
from gradmint_contracts.build import CONTRACTS, compile_artifact

EIP_170_LIMIT_BYTES = 24_576


@pytest.mark.parametrize("name", CONTRACTS)
def test_the_artifact_is_what_its_source_compiles_to(name):
    shipped = (ARTIFACTS / f"{name}.json").read_text(encoding="utf-8")
    assert shipped == compile_artifact(name), "run python -m gradmint_contracts.build"
    assert len(json.loads(shipped)["bytecode"]) // 2 < EIP_170_LIMIT_BYTES


@pytest.mark.parametrize("name", CONTRACTS)
def test_every_event_has_a_type_with_its_fields(name):
    for entry in artifact(name).abi:
        if entry["type"] == "event":
            fields = getattr(events, entry["name"]).model_fields.keys() - events.Event.model_fields.keys()
            assert fields == {parameter["name"] for parameter in entry["inputs"]}
