import numpy as np

from lingsched.curves import Role, Stairs
from tests.cases import NOAM, cosine, line, spec
from tests.support import build


def test_breakpoints_are_in_steps_of_the_run_and_name_their_fields():
    inner = spec("CombinedMinimum", schedules=[cosine(500), NOAM])
    s = build("Piecewise", boundaries=[100], schedules=[line((10, 0), (300, 1)), inner])
    assert s.curve.breakpoints() == [
        (10, "schedules[0].start", Role.START),
        (100, "boundaries[0]", Role.SEAM),
        (100, "schedules[1].schedules[0].total_steps", Role.START),
        (499, "schedules[1].schedules[1].warmup_steps", Role.WARMUP_END),
        (600, "schedules[1].schedules[0].total_steps", Role.DECAY_END),
    ]


def test_a_cycle_lists_its_restarts_and_nested_cycles_list_a_bounded_number():
    marks = build("Cosine", total_steps=10.5, cyclical=True).curve.breakpoints(35)
    assert [mark.step for mark in marks if mark.role is Role.RESTART] == [11, 21, 32]
    case = cosine(3, cyclical=True)
    for period in (10**3, 10**6, 10**9):
        case = spec("Cycle", schedules=[case], steps=[period])
    assert len(build("Scaled", schedule=case).curve.breakpoints(10**12)) < 20_000


def test_the_graph_does_not_grow_with_the_number_of_similar_parts(jax, tf):
    def sizes(count):
        parts = [cosine(100, 1 / (i + 1)) for i in range(count)]
        s = build("Piecewise", boundaries=[*range(100, 100 * count, 100)], schedules=parts)
        graph = tf.function(s.Value).get_concrete_function(tf.TensorSpec([], tf.int64)).graph
        return len(jax.make_jaxpr(s.value)(5).eqns), len(graph.get_operations())

    assert sizes(10) == sizes(300)


def test_long_arrays_are_evaluated_in_blocks_without_seams():
    steps = np.arange(100_000).reshape(4, -1)
    s = build("Linear", start=(20_000, 0), limit=(70_000, 1))
    np.testing.assert_allclose(s(steps), np.interp(steps, [20_000, 70_000], [0, 1]), 1e-11)


def test_a_branch_marks_the_step_at_which_it_leaves_the_original():
    s = build("Branch", schedule=spec("Constant"), at=500, phases=[{"to": 0, "length": 20}])
    assert (500, "at", Role.BRANCH) in s.curve.breakpoints()


def test_stairs_report_a_nested_dev_metric_as_external():
    live = build("DevBased").curve
    assert Stairs(live, length=10, field="every").externals == (live,)
