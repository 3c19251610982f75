"""Random nested schedules, as specs."""

from hypothesis import strategies as st

from tests.cases import CASES, constant, cosine, line, spec


def _line(start, length, first, last):
    return line((start, first), (start + length, last))


# Small counts put the seams of nested parts close together, and large ones test precision.
_counts = st.integers(1, 60) | st.integers(1, 10**9)
_levels = st.floats(1e-6, 10)
_leaves = st.one_of(
    st.builds(constant, _levels),
    st.builds(cosine, _counts, _levels, _levels | st.just(0), cyclical=st.booleans()),
    st.builds(_line, _counts, _counts, _levels, _levels),
    st.sampled_from([case for case in CASES if "schedules" not in case and "values" not in case]),
)


@st.composite
def _composites(draw, children):
    parts = draw(st.lists(children, min_size=1, max_size=4))
    counts = [draw(_counts) for _ in parts]
    options = [
        spec("CombinedMinimumSchedule", schedules=parts),
        spec("PiecewiseSchedule", schedules=parts, boundaries=sorted(counts[1:])),
        spec(
            "CycleSchedule", schedules=parts, steps=counts, pass_absolute_step=draw(st.booleans())
        ),
        spec("Scaled", schedule=parts[0], factor=draw(_levels)),
    ]
    return draw(st.sampled_from(options))


TREES = _composites(st.recursive(_leaves, _composites, max_leaves=4))
