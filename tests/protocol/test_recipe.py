import pytest

from gradmint_protocol.errors import BadInput
from gradmint_protocol.recipe import CONTINUED, Recipe


def test_rates_rise_hold_and_fall():
    recipe = Recipe(muon_rate=0.5, adam_rate=0.25, warmup=0.1, cooldown=0.5)
    shares = {0: 0.1, 4: 0.5, 9: 1, 50: 1, 75: 0.5, 99: 0.02, 100: 0, 500: 0}
    assert [recipe.rates(step, 100) for step in shares] == [(0.5 * share, 0.25 * share) for share in shares.values()]


@pytest.mark.parametrize("recipe", [Recipe(), Recipe(warmup=0, cooldown=0)])
def test_a_run_of_one_step_trains(recipe):
    assert recipe.rates(0, 1) == (recipe.muon_rate, recipe.adam_rate)


@pytest.mark.parametrize("name", Recipe.model_fields)
@pytest.mark.parametrize("value", ["-1", "5", "NaN"])
def test_every_field_is_bounded_and_described(name, value):
    with pytest.raises(BadInput, match=name):
        Recipe.decode(f'{{"{name}": {value}}}'.encode())
    assert Recipe.model_fields[name].description.endswith(".")


def test_a_recipe_survives_encoding():
    assert Recipe.decode(CONTINUED.encode()) == CONTINUED
