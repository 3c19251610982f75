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
