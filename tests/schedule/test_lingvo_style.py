import pytest

from lingsched import ConfigError, Run, analysis, schedule
from lingsched.hyperparams import field, required
from lingsched.units import Steps
from tests.schedule.subclasses import Doubling, Holder, Raised, RawJax, Stretched, after_100
from tests.support import evaluate


def test_a_lingvo_subclass_is_called_at_its_own_step(tf):
    s = after_100(Doubling.Params())
    for read in (s.Value, tf.function(s.Value), s):
        values = [float(read(tf.constant(step))) for step in (5, 105, 150)]
        assert values == pytest.approx([7, 0.05, 1])
    assert float(s.Value(150)) == 1


@pytest.mark.parametrize("mode", ["tf-eager", "tf-function", "tf-session"])
def test_an_override_wins_over_the_curve_that_it_inherits(mode):
    s = after_100(Raised.Params().Set(start=(0, 0), limit=(100, 1)))
    assert evaluate(s, [5, 150], mode).tolist() == [7, 1.5]


def test_a_raw_jax_subclass_is_a_child_under_jit():
    assert evaluate(after_100(RawJax.Params()), [5, 110], "jax-jit").tolist() == [7, 5]


@pytest.mark.parametrize(
    ("cls", "mode"),
    [(Raised, "python"), (Raised, "jax-jit"), (RawJax, "tf-eager"), (RawJax, "numpy")],
)
def test_other_backends_reject_raw_code_by_name(cls, mode):
    for step in (5, 150):
        with pytest.raises(ConfigError, match=f"{cls.__name__} is written in raw"):
            evaluate(after_100(cls.Params()), [step], mode)


def test_a_subclass_may_derive_fields_in_its_constructor():
    class Derived(schedule.Cosine):
        def __init__(self, params):
            params.total_steps = params.initial_value * 10
            super().__init__(params)

    assert after_100(Derived.Params().Set(initial_value=2))(110) == pytest.approx(1)
    with pytest.raises(ConfigError, match=r"schedules\[1\].total_steps must be above 0"):
        after_100(Derived.Params().Set(initial_value=-1))


def test_raw_code_need_not_satisfy_the_curve_that_it_replaces(tf):
    class Replacing(schedule.Cosine):
        def Value(self):
            return self.params.dtype.as_numpy_dtype(self.cluster.num_splits_per_client)

    assert float(after_100(Replacing.Params()).Value(200)) == 1


def test_a_constructor_gets_steps_and_may_write_amounts():
    class Halved(schedule.Cosine):
        def __init__(self, params):
            super().__init__(params.Copy().Set(total_steps="50%"))

    run = Run(length=1000)
    stretched = Stretched.Params().Set(total_steps="10%").Instantiate(run, times=3)
    assert stretched.params.total_steps == 300
    assert stretched.written == {"total_steps": "10%"}
    assert Halved.Params().Instantiate(run).params.total_steps == 500


def test_raw_code_that_calls_super_gets_the_deferred_error(tf):
    class Plus(schedule.Cosine):
        def Value(self, step=None):
            return super().Value(step) + 1

    s = Plus.Params().Instantiate()
    with pytest.raises(ConfigError, match="total_steps must be above 0"):
        s.Value(3)


@pytest.mark.parametrize("name", ["curve", "Value", "run"])
def test_a_child_cannot_hide_an_attribute(name):
    s = Doubling.Params().Instantiate()
    with pytest.raises(ConfigError, match=f"^{name} is the name of a schedule's own attribute"):
        s.CreateChild(name, schedule.ConstantOne.Params())


class RawWithFields(schedule.WarmupCosineDecay):
    """It never calls `super().value`, and so needs no `peak`."""

    class Params(schedule.WarmupCosineDecay.Params):
        height: float = required(doc="The value before `half`.")
        half: Steps = field(10, gt=0, doc="When it halves.")

    def value(self, step):
        return self.params.height / (1 + (step >= self.params.half))


def test_raw_code_has_its_own_fields_checked_and_resolved():
    with pytest.raises(ConfigError, match="height must be set"):
        RawWithFields.Params().Instantiate()
    with pytest.raises(ConfigError, match="half must be above 0"):
        RawWithFields.Params().Set(height=1, half=-5).Instantiate()
    s = RawWithFields.Params().Set(height=1, half="10%").Instantiate(run=Run(length=1000))
    assert [s.value(99), s.value(100)] == [1, 0.5]


def test_comparing_frameworks_in_16_bits_keeps_the_run(tf, jax):
    inner = schedule.Cosine.Params().Set(total_steps="10%")
    s = Holder.Params().Set(inner=inner, dtype="bfloat16").Instantiate(run=Run(length=1000))
    assert analysis.equality(s).equal
