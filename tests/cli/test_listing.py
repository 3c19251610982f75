"""`lingsched list`."""

import json


def test_the_list_has_each_formula(cli):
    _, out, _ = cli("list")
    assert "InverseSigmoid\n    `k / (k + exp(t / k))`" in out


def test_one_schedule_is_shown_with_its_fields(cli):
    _, out, _ = cli("list", "Cosine")
    assert "total_steps (period; above 0; default 0)" in out


def test_one_schedule_as_json(cli):
    _, out, _ = cli("list", "jax.Linear", "--format", "json")
    assert json.loads(out)["name"] == "LinearSchedule"


def test_a_misspelt_name_gets_a_suggestion(cli):
    _, _, err = cli("list", "CosinSchedule")
    assert "Did you mean CosineSchedule" in err
