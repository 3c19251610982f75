"""The commands, on a plan whose optimizer has groups and names its own rate."""

import json

import pytest

from tests.support import CONFIGS

PLAN = r"""
run: {length: 100}
schedules:
  wd: {cls: Constant, value: 0.25}
  main: {cls: LinearRampupDecay, peak: 20, end: 100}
optimizer:
  name: sgd
  learning_rate: main
  groups:
    - {match: 'a$|\bad{$<b>', lr_scale: 10, weight_decay: wd}
    - {match: 'blocks/(\d+)/', learning_rate: 0.5, layer_decay: 0.8}
"""


def test_show_lists_the_groups(cli, write):
    _, out, _ = cli("show", write(PLAN))
    assert out.endswith(
        "optimizer.groups[0]: sgd\n"
        "  match       a$|\\bad{$<b>\n"
        "  rate        main, times 10\n"
        "  peak        10\n"
        "  differs in  weight_decay=wd\n"
        "\n"
        "optimizer.groups[1]: sgd\n"
        "  match  blocks/(\\d+)/\n"
        "  rate   fixed\n"
        "  peak   0.5 in the highest layer, times 0.8 for each below\n"
    )


def test_an_override_reaches_a_group(cli, write):
    _, out, _ = cli("show", write(PLAN), "--set=optimizer.groups[0].lr_scale=3", "--format=json")
    assert [group["peak"] for group in json.loads(out)["optimizer"]["groups"]] == [3, 0.5]


def test_an_optimizer_without_groups_is_not_printed(cli):
    config = CONFIGS / "one_cycle.yaml"
    for command in (["show", config], ["diff", config, config]):
        for style in ("text", "json"):
            _, out, _ = cli(*command, "--format", style)
            assert "optimizer" not in out


def test_a_pattern_stays_text_in_a_plot(cli, write, tmp_path):
    pytest.importorskip("matplotlib")
    code, _, _ = cli("plot", write(PLAN), CONFIGS / "t5.yaml", "-o", tmp_path / "a.svg")
    assert code == 0
    assert r"plan: groups[0]: a$|\bad{$&lt;b&gt;" in (tmp_path / "a.svg").read_text()


@pytest.mark.parametrize(
    ("change", "expected_code", "line"),
    [
        ("[0].lr_scale=10", 0, "optimizer: the same rates before step 100"),
        ("[0].lr_scale=4", 1, "  largest gap 6 at step 20: 10 -> 4"),
        (r"[1].match=h/(\d)", 1, r"optimizer.groups[1].match: blocks/(\d+)/ -> h/(\d)"),
        (r"[1].match=h/(\d)", 1, r"optimizer.groups[1]: only B has a group for h/(\d)"),
        ("=[]", 1, r"optimizer.groups[1]: only A has a group for blocks/(\d+)/"),
    ],
)
def test_diff_names_the_change(cli, write, change, expected_code, line):
    config = write(PLAN)
    code, out, _ = cli("diff", config, config, "--set-b", f"optimizer.groups{change}")
    assert code == expected_code
    assert line in out.splitlines()


def test_diff_reports_reordered_groups(cli, write):
    lines = PLAN.splitlines()
    lines[-2], lines[-1] = lines[-1], lines[-2]
    a = write(PLAN)
    b = write("\n".join(lines), "b.yaml")
    code, out, _ = cli("diff", a, b)
    assert code == 1
    assert out.endswith("optimizer.groups: in another order, so they may match other weights\n")
    _, out, _ = cli("diff", a, b, "--format", "json")
    assert json.loads(out)["optimizer"]["reordered"] is True


def test_audit_takes_the_rate_that_the_section_follows(cli, write):
    log = write("step,lr,wd\n5,0.25,0.25\n10,0.5,0.25\n60,0.5,0.25\n", "log.csv")
    titles = {(): "lr, against main", ("--schedule=main",): "main", ("--schedule=wd",): "wd"}
    for flags, name in titles.items():
        code, out, _ = cli("audit", write(PLAN), log, *flags)
        assert code == 0
        assert out.startswith(f"{name}: the log matches")


@pytest.mark.parametrize("name", ["saved.yaml", "saved.json"])
def test_convert_keeps_the_groups(cli, write, tmp_path, name):
    config = write(PLAN)
    cli("convert", config, "-o", tmp_path / name)
    code, out, _ = cli("diff", config, tmp_path / name, "--format", "json")
    assert code == 0
    assert json.loads(out)["fields"] == {}
