"""The plan's groups must appear in a log that has a column for each group."""

import json

import pytest

from tests.analysis.auditing.formulas import CONFIG, T, cosine, csv

HEAD_AND_EMBEDDING = "[{match: head, lr_scale: 10}, {match: emb, lr_scale: 0.1}]"
HEAD, EMBEDDING = "optimizer.groups[0] (head)", "optimizer.groups[1] (emb)"
BY_LAYER = r"[{match: '(\d+)', layer_decay: 0.5}]"


@pytest.fixture
def audited(cli, write):
    def run(groups, factors, names=("lr/pg0", "lr/pg1", "lr/pg2")):
        plan = write(f"{CONFIG}optimizer: {{name: adamw, groups: {groups}}}\n", "plan.yaml")
        rates = {name: factor * cosine(T) for name, factor in zip(names, factors, strict=False)}
        code, out, err = cli("audit", plan, write(csv(T, **rates), "log.csv"), "--format", "json")
        assert code != 2, err
        result = json.loads(out)
        assert result["match"] is (code == 0)
        return result

    return run


@pytest.mark.parametrize(
    ("groups", "factors", "missing"),
    [
        (HEAD_AND_EMBEDDING, [1, 10, 0.1], []),
        (HEAD_AND_EMBEDDING, [10, 0.1], []),
        (HEAD_AND_EMBEDDING, [1, 1, 1], [HEAD, EMBEDDING]),
        (HEAD_AND_EMBEDDING, [1, 10, 1], [EMBEDDING]),
        (HEAD_AND_EMBEDDING, [10, 0.1, 0.1], ["learning_rate"]),
        ("[{match: bias, weight_decay: 0}]", [1, 1], []),
        ("[{match: frozen, lr_scale: 0}]", [1, 1], []),
        (BY_LAYER, [1, 0.5, 0.25], []),
        (BY_LAYER, [1, 1, 1], [r"optimizer.groups[0] ((\d+)), 1 below its highest layer"]),
    ],
)
def test_a_planned_rate_that_is_in_no_column_departs(audited, groups, factors, missing):
    result = audited(groups, factors)
    assert [each["against"] for each in result["columns"] if not each["match"]] == missing
    assert result["match"] is (not missing)
    for owner in missing:
        assert f"no column has the rate of {owner}" in " ".join(result["remarks"])


@pytest.mark.parametrize("names", [["lr"], ["lr", "train/lr"]])
def test_one_column_gets_a_remark_on_the_rates_that_it_does_not_show(audited, names):
    result = audited(HEAD_AND_EMBEDDING, [1, 1], names)
    assert result["match"]
    assert result["remarks"][-1].endswith(f"the rate of {HEAD}; {EMBEDDING}")


@pytest.mark.parametrize("pattern", [".*", "^.*", "emb|", "^.*$"])
def test_a_catch_all_leaves_no_weight_to_the_section(audited, pattern):
    groups = f"[{{match: head, lr_scale: 10}}, {{match: '{pattern}', lr_scale: 0.5}}]"
    assert audited(groups, [10, 0.5, 0.5])["match"]


def test_groups_that_depart_alike_each_get_the_finding(cli, write):
    plan = write(f"{CONFIG}optimizer: {{name: adamw, groups: {HEAD_AND_EMBEDDING}}}\n", "plan.yaml")
    frozen = cosine(T.clip(max=500), warmup=200)
    log = csv(T, **{f"lr/pg{i}": factor * frozen for i, factor in enumerate([1, 10, 0.1])})
    _, out, _ = cli("audit", plan, write(log, "log.csv"), "--format", "json")
    columns = json.loads(out)["columns"]
    assert [column["against"] for column in columns] == ["learning_rate", HEAD, EMBEDDING]
    for column, factor in zip(columns, [1, 10, 0.1], strict=True):
        field, stuck = column["findings"]
        assert (field["value"], stuck["rate"]) == (200, pytest.approx(factor * frozen[-1]))


def audited_columns(cli, write, *columns):
    groups = "optimizer: {name: adamw, groups: [{match: emb, lr_scale: 0.1}]}\n"
    log = csv(T, **{f"lr/pg{index}": rates for index, rates in enumerate(columns)})
    arguments = write(CONFIG + groups, "plan.yaml"), write(log, "log.csv")
    return json.loads(cli("audit", *arguments, "--format", "json")[1])


def test_groups_that_follow_another_plan_alike_each_get_it_and_need_no_new_group(cli, write):
    rates = cosine(T, peak=3e-3, warmup=170, final=2e-4)
    result = audited_columns(cli, write, rates, 0.1 * rates)
    assert [each["differences"][0] for each in result["findings"]] == 2 * [
        "peak is 0.003, not 0.001"
    ]
    assert [column["described"] for column in result["columns"]] == [True, True]


@pytest.mark.parametrize(
    ("factors", "described"),
    [([1, 0.2], [True, True]), ([8, 0.8], [True, True]), ([1, 0.1, 3], [True, True, False])],
)
def test_only_a_column_with_no_rate_of_its_own_needs_a_new_group(cli, write, factors, described):
    result = audited_columns(cli, write, *(factor * cosine(T) for factor in factors))
    assert [column["described"] for column in result["columns"]] == described


def test_a_remark_that_holds_for_one_column_names_it(cli, write):
    result = audited_columns(cli, write, cosine(T), 0.2 * cosine(T))
    assert result["remarks"] == [
        "lr/pg1: the log would match with --set schedules.learning_rate.peak=0.002"
    ]


def test_the_extra_group_is_told_by_its_peak_and_not_by_a_row_of_the_warmup(cli, write):
    rates = cosine(T, warmup=20)
    log = write(csv(T, **{"lr/pg0": rates, "lr/pg1": 0.1 * rates}), "log.csv")
    result = json.loads(cli("audit", write(CONFIG, "plan.yaml"), log, "--format", "json")[1])
    assert [column["described"] for column in result["columns"]] == [True, False]


def test_a_factor_on_all_groups_does_not_make_one_pass_for_another(cli, write):
    result = audited_columns(cli, write, 10 * cosine(T), cosine(T))
    assert [each["factor"] for each in result["findings"]] == [10, 10]
