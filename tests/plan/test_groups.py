"""An optimizer's groups: their listing, and their use in lint, diff, plots and the outline."""

import pytest

from lingsched import Plan, analysis
from lingsched.plan import sampling
from lingsched.plan.groups import rate_curves, setting_curves

# From 0 up to 1 at step 20, and down to 0 at step 100.
TRIANGLE = {"cls": "LinearRampupDecay", "peak": 20, "end": 100}
HALF = {"cls": "Constant", "value": 0.5}
# As a rate it stays at 0 and then jumps. As a decay or a momentum, that is not a mistake.
LATE = {"cls": "PiecewiseConstant", "boundaries": [50], "values": [0, 0.5]}

EMBED = {"match": "embed", "lr_scale": 10}
LAYERS = {"match": r"blocks/(\d+)/", "lr_scale": 0.5, "layer_decay": 0.8}


def plan(groups=(), schedules=None, length=100, **section):
    return (
        Plan.Params()
        .Set(
            run={"length": length},
            schedules=schedules or {"learning_rate": TRIANGLE, "half": HALF},
            optimizer={"name": "adamw", "groups": list(groups), **section},
        )
        .Instantiate()
    )


def test_the_listing_has_each_schedulable_setting_of_the_section_and_the_groups():
    muon = {"match": "mlp", "name": "muon", "learning_rate": 0.25, "momentum": "half"}
    listed = [
        (setting.path, setting.schedule_name, sampling.evaluate(setting.curve(), [10]).item())
        for setting in setting_curves(plan([muon | {"lr_scale": 3}], weight_decay=0.1))
    ]
    assert listed == [
        ("optimizer.learning_rate", "learning_rate", 0.5),
        ("optimizer.weight_decay", None, 0.1),
        ("optimizer.beta1", None, 0.9),
        ("optimizer.beta2", None, 0.999),
        ("optimizer.groups[0].learning_rate", None, 0.75),
        ("optimizer.groups[0].weight_decay", None, 0.1),
        ("optimizer.groups[0].momentum", "half", 0.5),
    ]


def test_the_listed_rate_of_each_layer_is_the_assigned_one():
    subject = plan([LAYERS])
    _, rate = rate_curves(subject)
    top_down = subject.optimizer.assign([f"blocks/{layer}/w" for layer in (3, 2, 1, 0)])
    for depth, assignment in enumerate(top_down):
        [listed] = sampling.evaluate(rate.curve(depth), [20])
        assert listed == pytest.approx(0.5 * 0.8**depth)
        assert listed == pytest.approx(assignment.rate(20))


def test_the_outline_has_each_peak_and_only_the_settings_that_differ():
    muon = {"match": "mlp", "name": "muon", "learning_rate": "half", "lr_scale": 3}
    fixed = {"match": "head", "learning_rate": 0.25, "weight_decay": "half", "exclude": []}
    same_decay = EMBED | {"weight_decay": 0.1}
    subject = plan([same_decay, LAYERS, muon, fixed], weight_decay=0.1, exclude="bias")
    outline = analysis.outline_optimizer(subject)
    assert outline.peak == 1
    assert [(group.schedule, group.peak, group.settings) for group in outline.groups] == [
        ("learning_rate", 10, {}),
        ("learning_rate", 0.5, {}),
        ("half", 1.5, {"momentum": 0.95, "nesterov": True}),
        (None, 0.25, {"weight_decay": "half", "exclude": []}),
    ]


def faulty_schedules(subject):
    return {finding.field.split(".")[1] for finding in analysis.lint(subject)}


def test_a_schedule_is_linted_by_the_field_that_it_drives():
    schedules = {"main": LATE, "slow": LATE, "decay_with_lr": LATE, "spare_lr": LATE, "p": LATE}
    group = {"match": "x", "learning_rate": "slow", "weight_decay": "decay_with_lr"}
    subject = plan([group], schedules, learning_rate="main")
    assert faulty_schedules(subject) == {"main", "slow", "spare_lr"}


@pytest.mark.parametrize("rate", ["main", 0.1])
def test_a_weight_decay_is_not_a_rate_even_if_no_name_contains_lr(rate):
    subject = plan(schedules={"main": HALF, "weight_decay": LATE}, learning_rate=rate)
    assert analysis.lint(subject) == []


@pytest.mark.parametrize("earlier", ["embed", "", ".", ".*", "^.*$", "head|", "(bias)?", "$"])
def test_a_shadowed_group_is_reported(earlier):
    subject = plan([{"match": "norm"}, {"match": earlier}, EMBED, EMBED])
    first, second = analysis.lint(subject)
    assert (first.code, first.field) == ("unreached", "optimizer.groups[2].match")
    assert "groups[1] comes first" in first.problem
    assert second.field == "optimizer.groups[3].match"
    assert subject.optimizer.assign(["embed.weight"], warn=False)[0].group == 1
    assert analysis.lint(subject.params.Set(accept=["unreached"]).Instantiate()) == []


@pytest.mark.parametrize("earlier", ["embed/bias", "^$", r"\A\Z", "^(?!embed)", "^x*$", "(?<!.)$"])
def test_a_reachable_group_is_not_reported(earlier):
    subject = plan([{"match": earlier}, EMBED, {"match": ".*"}])
    assert subject.optimizer.assign(["embed.weight"], warn=False)[0].group == 1
    assert analysis.lint(subject) == []


def largest_gaps(found):
    gaps = {name: curve.largest for name, curve in found.optimizer.curves.items()}
    return {name: (gap.step, gap.a, gap.b) for name, gap in gaps.items() if gap is not None}


@pytest.mark.parametrize(
    ("before", "change", "name", "gap"),
    [
        (EMBED, {"lr_scale": 4}, "learning_rate", (20, 10, 4)),
        (EMBED, {"learning_rate": "half"}, "learning_rate", (0, 0, 5)),
        (EMBED, {"learning_rate": 2}, "learning_rate", (0, 0, 20)),
        (EMBED, {"beta1": "half"}, "beta1", (0, 0.9, 0.5)),
        (LAYERS, {"layer_decay": 0.5}, "learning_rate, one layer down", (20, 0.4, 0.25)),
        (LAYERS, {"layer_decay": None}, "learning_rate, one layer down", (20, 0.4, 0.5)),
    ],
)
def test_a_changed_value_of_a_group_is_located(before, change, name, gap):
    found = analysis.diff(plan([before]), plan([before | change]))
    assert found.equal is False
    assert largest_gaps(found) == {f"optimizer.groups[0].{name}": gap}


def test_a_scaled_schedule_equals_the_same_fixed_rate():
    scaled = plan([EMBED | {"learning_rate": "half"}])
    assert analysis.diff(scaled, plan([{"match": "embed", "learning_rate": 5}])).equal


def test_until_bounds_the_comparison_of_groups():
    a, b = plan([EMBED]), plan([EMBED | {"lr_scale": 4}])
    assert analysis.diff(a, b, until=1).equal  # Both start on 0.
    assert not analysis.diff(a, b, until=2).equal


def test_an_inserted_group_leaves_the_others_the_same():
    found = analysis.diff(plan([LAYERS]), plan([EMBED, LAYERS]))
    assert found.equal is False
    assert found.optimizer.only_in_b == {"optimizer.groups[0]": "embed"}
    assert found.optimizer.reordered is False
    assert largest_gaps(found) == {}


def test_groups_differ_from_no_optimizer():
    grouped = plan([EMBED])
    found = analysis.diff(grouped, grouped.params.Copy().Set(optimizer=None).Instantiate())
    assert found.equal is False
    assert found.optimizer.only_in_a == {"optimizer.groups[0]": "embed"}


def test_a_fixed_setting_is_a_difference_in_a_group_as_in_the_section():
    changed = plan([EMBED | {"weight_decay": 0.2}], weight_decay=0.1)
    found = analysis.diff(plan([EMBED]), changed)
    assert not found.equal
    assert list(found.fields) == ["optimizer.weight_decay", "optimizer.groups[0].weight_decay"]


@pytest.mark.parametrize(("rate_a", "rate_b"), [("half", "triangle"), (0.5, "triangle"), (0.5, 0)])
def test_a_section_that_follows_another_rate_differs(rate_a, rate_b):
    schedules = {"half": HALF, "triangle": TRIANGLE}
    a = plan(schedules=schedules, learning_rate=rate_a)
    found = analysis.diff(a, plan(schedules=schedules, learning_rate=rate_b))
    assert found.equal is False
    assert largest_gaps(found) == {"optimizer.learning_rate": (0, 0.5, 0)}


def peaks_in_legend(axes):
    """Returns the maximum of the line that each legend entry stands for, by its label."""
    legend = axes.get_legend()
    peaks = {}
    for text, sample in zip(legend.get_texts(), legend.get_lines(), strict=True):
        style = (sample.get_color(), sample.get_linestyle())
        line = next(
            line for line in axes.lines if (line.get_color(), line.get_linestyle()) == style
        )
        peaks[text.get_text()] = max(line.get_ydata())
    return peaks


@pytest.mark.parametrize("length", [100, None])
def test_a_plot_has_each_rate_that_no_schedule_shows(length):
    pytest.importorskip("matplotlib")
    groups = [
        EMBED,
        LAYERS,
        {"match": "norm", "weight_decay": 0},
        {"match": "head", "learning_rate": 0.25},
        {"match": "mlp", "learning_rate": "half", "lr_scale": 3},
        {"match": r"h(\d)", "layer_decay": 0.75},
    ]
    rate, half = analysis.plot({"a": plan(groups, length=length)}).axes
    assert peaks_in_legend(rate) == {
        "learning_rate": 1,
        "groups[0]: embed": 10,
        r"groups[1]: blocks/(\d+)/, highest layer": 0.5,
        r"groups[1]: blocks/(\d+)/, one layer down": 0.4,
        "groups[3]: head": 0.25,
        r"groups[5]: h(\d), one layer down": 0.75,
    }
    assert peaks_in_legend(half) == {"half": 0.5, "groups[4]: mlp": 1.5}
    assert max(rate.lines[-1].get_xdata()) == max(rate.lines[0].get_xdata())


def test_fixed_rates_get_a_panel_and_a_long_legend_is_truncated():
    pytest.importorskip("matplotlib")
    groups = [{"match": f"w{n}", "lr_scale": n} for n in range(2, 13)]
    _, axes = analysis.plot({"a": plan(groups, {"p": HALF}, learning_rate=0.5)}).axes
    assert axes.get_ylabel() == "learning_rate"
    assert [max(line.get_ydata()) for line in axes.lines] == [n / 2 for n in range(1, 13)]
    assert axes.get_legend().get_texts()[-1].get_text() == "4 more"


def test_a_notebook_lists_the_groups_as_text():
    page = plan([{"match": r"<b>$|\d$", "lr_scale": 3}])._repr_html_()
    assert r"<code>&lt;b&gt;$|\d$</code>" in page
    assert "<code>learning_rate, times 3</code>" in page
    assert "<b>" not in page
