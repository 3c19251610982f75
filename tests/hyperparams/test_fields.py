"""Declaring fields, and what a subclass inherits when it overrides one."""

import math
import pickle
import pydoc
import typing
import warnings

import pytest

from lingsched import ConfigError, schedule
from lingsched.hyperparams import TypedParams, field, plain


class Unannotated(schedule.Cosine):
    class Params(schedule.Cosine.Params):
        initial_value = 3e-4
        total_steps = 100


class Annotated(schedule.Cosine):
    class Params(schedule.Cosine.Params):
        initial_value: float = 3e-4
        total_steps: float = 100


class Declared(schedule.Cosine):
    class Params(schedule.Cosine.Params):
        initial_value = field(3e-4, doc="")
        total_steps: float = field(100, le=1000, doc="")


class Defaults:
    initial_value = 3e-4
    total_steps = 100


class Mixed(schedule.Cosine):
    class Params(Defaults, schedule.Cosine.Params):
        pass


class Grandchild(Unannotated):
    pass


every_declaration_style = pytest.mark.parametrize(
    "cls", [Unannotated, Annotated, Declared, Mixed, Grandchild]
)


@every_declaration_style
def test_a_new_default_applies(cls):
    assert cls.Params().Instantiate()([0, 50]).tolist() == pytest.approx([3e-4, 1.5e-4])
    assert pickle.loads(pickle.dumps(cls.Params())).initial_value == 3e-4
    assert schedule.Cosine.Params().initial_value == 1


@every_declaration_style
def test_the_inherited_bounds_and_doc_stay(cls):
    with pytest.raises(ConfigError, match=r"^total_steps must be above 0, got -5"):
        cls.Params().Set(total_steps=-5).Instantiate()
    inherited = schedule.Cosine.Params()._fields["total_steps"].doc
    assert inherited
    assert cls.Params()._fields["total_steps"].doc == inherited


def test_a_default_with_no_annotation_keeps_the_type():
    with pytest.raises(ConfigError, match="initial_value must be a number"):
        Unannotated.Params().Set(initial_value="high").Instantiate()


def test_a_bound_replaces_the_inherited_one_on_its_own_side():
    class Backwards(schedule.DevBased):
        class Params(schedule.DevBased.Params):
            decay: float = field(2.0, lt=math.inf, doc="May grow.")

    assert Backwards.Params().Instantiate().params.decay == 2
    with pytest.raises(ConfigError, match="decay must be at least 0"):
        Backwards.Params().Set(decay=-1).Instantiate()


def test_a_field_needs_no_annotation():
    class Clipping(TypedParams):
        norm = field(1.0, doc="The largest norm.")

    assert Clipping().Set(norm=2).norm == 2


def test_a_misspelled_default_is_refused():
    with pytest.raises(ConfigError, match=r"intial_value is not a field.*initial_value"):

        class Misspelled(schedule.Cosine.Params):
            intial_value = 3e-4


def test_constants_and_methods_are_not_taken_for_defaults():
    with warnings.catch_warnings():
        warnings.simplefilter("error")

        class Helpful(schedule.Cosine.Params):
            TOTAL_STEPS = 5
            paper = "SGDR"

            def initial_values(self):
                return [self.initial_value]

    assert Helpful().GetKeys() == schedule.Cosine.Params().GetKeys()


def test_a_class_variable_is_not_a_field():
    class Layers(TypedParams):
        max_count: typing.ClassVar[int] = 3
        min_count: "typing.ClassVar[int]" = 1

    assert (Layers.max_count, Layers.min_count) == (3, 1)
    assert not Layers().GetKeys()


def test_help_shows_each_field_with_its_default_and_bounds():
    class Dropout(TypedParams):
        """A layer."""

        rate: float = field(0.1, ge=0, lt=1, doc="The fraction to drop.")

    class Heavy(Dropout):
        rate = 0.5

    assert Dropout.__doc__.startswith("A layer.\n")
    assert "rate: The fraction to drop. (default 0.5; at least 0, below 1)" in pydoc.render_doc(
        Heavy
    )


def test_a_pickle_remembers_a_field_that_was_set_to_its_default():
    p = pickle.loads(pickle.dumps(schedule.Transformer.Params().Set(warmup_steps=4000)))
    assert plain.explicit_fields(p) == {"warmup_steps": 4000}
