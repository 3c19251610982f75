"""Expected texts and exception types were read from Lingvo 0.13.1."""

import copy
import pickle

import pytest

from lingsched import hyperparams, schedule
from tests.test_cluster_factory import defined


@pytest.fixture
def p():
    inner = defined(alpha=1, s="it's")
    return defined(i=1, steps=[1, 2], pair=(1, 2.0), d={"a": 1}, sub=inner, subs=[inner.Copy()])


def test_paths_reach_into_params_lists_and_tuples(p):
    changes = {"sub.alpha": 2, "subs[0].alpha": 3, "steps[0]": 4, "pair[1]": 5, "d['a']": 6}
    assert p.Set(**changes) is p
    assert p.sub.alpha == 2
    assert p.Get("subs[0].alpha") == 3
    assert p.steps == [4, 2]
    assert p.pair == (1, 5)
    assert p.d == {"a": 6}


def test_a_deleted_field_is_gone(p):
    p.sub.alpha = 2
    assert p.Delete("i", "sub.s").GetKeys() == ["steps", "pair", "d", "sub", "subs"]
    assert len(p.sub) == 1
    assert dir(p.sub) == ["alpha"]
    assert "alpha" in p.sub
    assert "s" not in p.sub
    assert list(p.sub.IterParams()) == [("alpha", 2)]


@pytest.mark.parametrize(
    ("path", "error"),
    [
        ("sub.zz", AttributeError),
        ("i.a", AssertionError),
        ("d.a", AssertionError),
        ("subs[5].alpha", IndexError),
    ],
)
def test_a_bad_path_raises_lingvos_type_and_sets_nothing(p, path, error):
    before = p.Copy()
    with pytest.raises(error):
        p.Set(**{"i": 2, "pair[0]": 9, "d['new']": 1, path: 0})
    assert p == before


def test_a_misspelled_name_gets_lingvos_message():
    p = defined(activation=1, activations=1, tofu=1)
    with pytest.raises(AttributeError) as caught:
        p.actuvation = 2
    assert str(caught.value) == "actuvation (did you mean: [activation,activations])"
    with pytest.raises(AttributeError) as caught:
        p.Get("ab")
    assert str(caught.value) == "ab (keys are ['activation', 'activations', 'tofu'])"


def test_define_refuses_bad_and_repeated_names(p):
    with pytest.raises(AttributeError, match="already defined"):
        p.Define("i", 1, "")
    with pytest.raises(ValueError, match="Bad"):
        p.Define("Bad", 1, "")


@pytest.mark.parametrize("name", [None, "", "1a", "a.b", "Bad"])
def test_a_bad_name_is_an_assertion_error_as_in_lingvo(p, name):
    with pytest.raises(AssertionError) as caught:
        p.Define(name, 1, "")
    assert isinstance(caught.value, ValueError)


def test_param_is_set(p):
    assert p.ParamIsSet("sub.alpha")
    assert not p.Set(i=None).ParamIsSet("i")


@pytest.mark.parametrize(
    "clone", [hyperparams.Params.Copy, copy.deepcopy, lambda p: pickle.loads(pickle.dumps(p))]
)
def test_copies_are_equal_and_deep(p, clone):
    copied = clone(p)
    assert copied == p
    copied.subs[0].alpha = 9
    copied.Define("more", 1, "")
    assert copied != p
    assert p.subs[0].alpha == 1
    assert "more" not in p


def test_freezing_leaves_nested_params_mutable_as_in_lingvo(p):
    p.Freeze()
    p.sub.alpha = 2
    p.subs[0].Set(alpha=3)
    assert p.sub.alpha == 2
    assert p.subs[0].alpha == 3
    for change in (
        lambda: setattr(p, "i", 2),
        lambda: p.Set(**{"sub.alpha": 4}),
        lambda: p.FromText("sub.alpha : 4"),
    ):
        with pytest.raises(TypeError, match="immutable"):
            change()


def test_deep_freezing_reaches_params_inside_lists(p):
    p.Freeze(deep=True)
    assert p.IsImmutable()
    assert p.Copy().IsImmutable()
    assert p.subs[0].IsImmutable()
    for change in (
        lambda: p.Set(**{"steps[0]": 1}),
        lambda: setattr(p.subs[0], "alpha", 2),
        lambda: p.Define("z", 1, ""),
        lambda: p.Delete("i"),
        lambda: p.FromText("i : 2"),
    ):
        with pytest.raises(TypeError, match="immutable"):
            change()


def test_visit_gives_lingvos_keys(p):
    visited = []
    p.Visit(
        lambda key, _: visited.append(key),
        lambda key, _: key != "sub",
        lambda key, _: visited.append(f"/{key}"),
    )
    assert " ".join(visited) == (
        "i steps[0] steps[1] /steps pair[0] pair[1] /pair d['a'] /d sub "
        "subs[0].alpha subs[0].s /subs[0] /subs /"
    )


def test_str_is_lingvos_outline(p):
    assert str(p.Delete("steps", "pair", "d")) == (
        '{\n  i: 1\n  sub: {\n    alpha: 1\n    s: "it\'s"\n  }\n'
        "  subs: [{'alpha': 1, 's': \"it's\"}]\n}"
    )


def test_text_diff_matches_lingvos(p):
    other = p.Copy().Set(steps=[1], **{"sub.alpha": 3, "subs[0].s": "z"}).Delete("i")
    assert p.TextDiff(other) == (
        "> i: 1\n> steps[1]: 2\n"
        "? sub:\n>   alpha: 1\n<   alpha: 3\n? subs[0]:\n>   s: it's\n<   s: z\n"
    )


def test_copying_fields(p):
    source = defined(i=7, steps=[8], extra=9)
    with pytest.raises(AttributeError, match="extra"):
        hyperparams.CopyFieldsTo(source, p)
    assert hyperparams.CopyFieldsSubsetTo(source, p, "i").i == 7
    assert hyperparams.CopyFieldsTo(source, p, skip=["extra"]).steps == [8]
    assert p.steps is not source.steps
    merged = schedule.Linear.Params().MergeCommonKeysFrom(schedule.Exponential.Params())
    assert merged.cls is schedule.Linear
    assert merged.limit == (1, 0.5)


def test_instantiate_passes_keywords():
    p = hyperparams.InstantiableParams(lambda params, extra: (params, extra))
    assert p.Instantiate(extra=1) == (p, 1)


def test_defaults_are_not_shared():
    schedule.CombinedMinimum.Params().schedules[0].power = 9
    assert schedule.CombinedMinimum.Params().schedules[0].power == 1
