import collections
import dataclasses
import enum
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lingsched import ConfigError, early_stop, schedule
from tests.cases import CASES, constant, cosine, line, spec
from tests.support import params
from tests.test_cluster_factory import defined


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


@dataclasses.dataclass
class Box:
    a: int
    b: Colour


Point = collections.namedtuple("Point", "x y")


def assorted(n=1, colour=Colour.RED, cls=int):
    inner = defined(alpha=n)
    return defined(
        box=Box(n, colour), cls=cls, colour=colour, d={"b": n, "a": [1]}, empty=[], fn=assorted,
        items=[n, "a", None], named=[("nm", inner.Copy())], none=None, point=Point(n, 2.0),
        s=f'a\nb"{n}\\', subs=[inner.Copy()], table={"k": inner.Copy()},
    )  # fmt: skip


def test_text_matches_lingvos():
    assert assorted().ToText().splitlines() == [
        "box : {'a': 1, 'b': 'Colour.RED'}",
        "cls : type/builtins/int",
        "colour : Colour.RED",
        "d : {'a': [1], 'b': 1}",
        "fn : function",
        "items : [1, 'a', 'NoneType']",
        "named[nm].alpha : 1",
        "none : NoneType",
        "point : {'x': 1, 'y': 2.0}",
        "s : 'a",
        "b\"1\\\\'",
        "subs[0].alpha : 1",
        "table['k'].alpha : 1",
    ]
    assert defined(a=1, s="it's").ToTextWithTypes() == 'a : 1\ns : "it\'s"\n\n\na : int\ns : str\n'
    assert defined(a=1).ToText(True, "=") == ("a = 1\n", {"a": "int"})


def test_every_kind_of_value_round_trips():
    other = assorted(7, Colour.BLUE, float)
    assert assorted().FromText(other.ToText()) == other


@given(st.text(), st.lists(st.floats() | st.integers() | st.none() | st.text(), min_size=1))
def test_any_string_or_list_round_trips(text, items):
    p = defined(s=text, items=items, z=1)
    assert defined(s="", items=[], z=0).FromText(p.ToText()) == p


def test_a_schedules_text():
    assert params(spec("PiecewiseConstant", boundaries=[], values=[1])).ToText() == (
        "boundaries : []\n"
        "cls : type/lingsched.schedule/PiecewiseConstantSchedule\n"
        "dtype : float32\n"
        "name : 'LRSched'\n"
        "values : [1]\n"
    )


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["cls"])
def test_any_schedules_text_loads_into_fresh_params(case):
    p = params(case).Set(dtype=np.float64)
    assert p.cls.Params().FromText(p.ToText()) == p
    assert schedule.BaseSchedule.Params().FromTextWithTypes(p.ToTextWithTypes()) == p
    lingvos = p.ToText().replace("lingsched.schedule", "lingvo.core.schedule")
    assert schedule.Constant.Params().FromText(lingvos).Instantiate()(7) == p.Instantiate()(7)


def test_whole_text_replaces_a_list_and_one_line_edits_it():
    three = params(spec("CombinedMinimum", schedules=[constant(1), constant(2), constant(3)]))
    one = params(spec("CombinedMinimum", schedules=[cosine(9)]))
    assert three.Copy().FromText(one.ToText()) == one
    assert [s.value for s in three.FromText("schedules[0].value : 9").schedules] == [9, 2, 3]
    assert three.FromText("schedules : []").schedules == []


@pytest.mark.parametrize(
    ("old", "text", "expected"),
    [
        (1, "x : 1e5", 100_000),
        (1, "\ufeffx : 2\r\n", 2),
        (1, "# why\n\nx:3  # because", 3),
        ("", "x : 'a # b'  # c", "a # b"),
        ("", "x : bare words", "bare words"),
        ("", "x : none", "none"),
        ("", "x : [a-z]+", "[a-z]+"),
        ("", "x : [abc]", "[abc]"),
        ("", "x : '[1, 2]'", "[1, 2]"),
        ("RELU", "x : ['RELU', 'NONE']", ["RELU", "NONE"]),
        (1.0, "x : 3", 3.0),
        (None, "x : True", True),
        ((0,), "x : +1, 2", (1, 2)),
        (1.0, "x : -inf", -math.inf),
        (1, "x : NoneType", None),
        *((True, f"x : {word}", False) for word in ("FALSE", "0", "no", "off", "false")),
        (False, "x : Yes", True),
        ([1, 2], "x : []", []),
        ([1], "x : [None, 'NoneType', NoneType, 2]  # c", [None, None, None, 2]),
        ([1], "x : [[1, 2],\n [3, 4]]", [[1, 2], [3, 4]]),
    ],
)
def test_values_read_as_people_write_them(old, text, expected):
    value = defined(x=old).FromText(text).x
    assert value == expected
    assert type(value) is type(expected)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ("s : 'open\ni : 3", "quote that is not closed"),
        ("i : 3.5", "whole number"),
        ("i : 0,001", "comma"),
        ("b : maybe", "true or false"),
        ("items : [1, 2", "complete list"),
        ("items : [__import__('os')]", "complete list"),
        ("items[9] : 1", "does not exist"),
        ("none : 3", "type_overrides"),
        ("garbage", "<key>:<value>"),
        ("zz : 1", "keys are"),
    ],
)
def test_a_bad_line_is_named_and_nothing_changes(bad, message):
    p = defined(first=1, i=1, b=True, s="", items=[1], none=None)
    before = p.Copy()
    with pytest.raises(ConfigError, match=f"^line 2: .*{message}"):
        p.FromText(f"first : 2\n{bad}")
    assert p == before


def test_types_for_untyped_fields_come_from_overrides():
    assert defined(x=None).FromText("x : 3", {"x": "float"}).x == 3.0
    assert defined(x=None).FromText("x : [3]", {"x": "str"}).x == "[3]"
    assert defined(x=None).FromTextWithTypes(defined(x="3").ToTextWithTypes()).x == "3"


@pytest.mark.parametrize("name", ["type/builtins/len", "type/builtins/dict", "type/this/s", "7"])
def test_a_schedules_class_comes_from_the_registry_alone(name):
    with pytest.raises(ConfigError, match="cls must be the name of a schedule"):
        schedule.Constant.Params().FromText(f"cls : {name}")
    with pytest.raises(ConfigError, match="cls must be a subclass of BaseSchedule"):
        schedule.Constant.Params().Set(cls=len).Instantiate()


def test_a_class_line_keeps_what_the_text_does_not_mention():
    p = params(spec("CombinedMinimum", schedules=[line((0, 0), (100, 1)), constant(9)]))
    p.FromText("cls : type/lingvo.core.schedule/CombinedMinimumSchedule\nschedules[0].power : 2")
    p.FromText("schedules[0].cls : type/lingvo.core.schedule/PolynomialSchedule")
    assert p.Instantiate()(50) == pytest.approx(0.25)
    assert len(p.schedules) == 2


def test_a_class_line_keeps_a_field_that_was_set_to_the_old_default():
    line = "cls : type/lingsched.schedule/SqrtDecay"
    assert schedule.Transformer.Params().Set(warmup_steps=4000).FromText(line).warmup_steps == 4000
    assert schedule.Transformer.Params().FromText(line).warmup_steps == 10_000


def test_text_may_name_the_function_that_a_field_holds_but_no_other():
    assert defined(fn=assorted).FromText(f"fn : type/{__name__}/assorted").fn is assorted
    with pytest.raises(ConfigError, match="fn must be"):
        defined(fn=assorted).FromText("fn : type/os/system")


def test_text_may_name_a_class_by_its_old_module():
    p = defined(x=int).FromText("x : type/lingsched.metric_history/MetricHistory")
    assert p.x is early_stop.MetricHistory


def test_a_tensorflow_dtype_keeps_its_type(tf):
    assert defined(x=tf.float32).FromText("x : int64").x is tf.int64
