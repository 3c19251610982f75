"""Writes `schedules.md` and its gallery from the classes' own docstrings and fields."""

import doctest
import hashlib
import json
import math
import re
import sys
from pathlib import Path
from unittest import mock

from docs.latex import with_formulas
from lingsched import analysis
from lingsched._io import files
from lingsched.analysis import downsampling
from lingsched.analysis.catalogue import FieldInfo, ScheduleInfo, describe_fields
from lingsched.curves import Curve
from lingsched.hyperparams import registry
from lingsched.plan.sampling import CurveScan
from lingsched.run import Run
from lingsched.schedule import BaseSchedule

PAGE = Path(__file__).with_name("schedules.md")
GALLERY = Path(__file__).with_name("gallery.png")

_COLUMNS = 5
_PANEL_WIDTH = 2  # In inches.
_PANEL_HEIGHT = 1.15
_MIN_STEPS_DRAWN = 20
_MAX_BREAKPOINTS_DRAWN = 3
_MARGIN = 1.3

# Up to 28 characters of a class's name, ending at a word boundary.
_TITLE_LINE = re.compile(r".{1,28}(?=[A-Z]|$)")

_HEAD = """\
# Schedules

<!-- `make generate` writes this page from the classes. Edit them, not it. -->

$t$ is the step, and step 0 is the first update. A boundary belongs to the later part. A field of
the type `steps` or `period` also takes [an amount](units.md), such as `2%` or `5 epochs`. A name
may drop its word `Schedule`. `lingsched list NAME` prints the same entries.

![The curve of each example on this page](gallery.png)

The examples begin with:

```python
>>> from lingsched.schedule import *
```

Every schedule has these fields:
"""


def page() -> str:
    """Returns the text of the reference page."""
    schedules = analysis.describe()
    blocks = [
        _HEAD.strip(),
        _table(describe_fields(BaseSchedule.Params())),
        " ·\n".join(_link(info) for info in schedules),
    ]
    for info in schedules:
        blocks += [f"## {info.name}", with_formulas(info.summary)]
        if info.details:
            blocks.append(with_formulas(info.details))
        blocks += [_table(info.fields), _example_block(info)]
    blocks += ["## The fields of a run", _table(describe_fields(Run.Params()))]
    return "\n\n".join(blocks) + "\n"


def stamp() -> str:
    """Hashes the page. The gallery stores the hash, so that a test can detect a stale image."""
    return hashlib.sha256(page().encode()).hexdigest()


def _link(info: ScheduleInfo) -> str:
    anchor = info.name.lower().replace(".", "")
    return f"[{info.name}](#{anchor})"


def _example_block(info: ScheduleInfo) -> str:
    lines = ["```python"]
    if info.name.startswith("jax."):
        # The import at the top of the page does not include these.
        lines.append(f">>> from lingsched_jax.schedules import {info.name.removeprefix('jax.')}")
    lines += [info.example, "```"]
    return "\n".join(lines)


def _table(fields: list[FieldInfo]) -> str:
    lines = ["| Field | Type | Default | Meaning |", "| --- | --- | --- | --- |"]
    for field in fields:
        kind = field.type
        if field.bounds:
            kind += f", {field.bounds}"
        cells = [f"`{field.name}`", kind, default_in_words(field), field.doc]
        escaped = [cell.replace("|", r"\|") for cell in cells]
        lines.append("| " + " | ".join(escaped) + " |")
    return "\n".join(lines)


def default_in_words(field: FieldInfo) -> str:
    """Formats the default of `field`, or says that it is required or unset."""
    if field.required:
        return "required"
    # A section, such as `metric_history`, comes as an empty mapping if none of its fields is set.
    if field.default is None or field.default == {}:
        return "unset"
    return f"`{json.dumps(field.default)}`"


def _run_example(info: ScheduleInfo) -> tuple[BaseSchedule, int | list[int]]:
    """Runs an example, and returns the schedule and the steps of its last call."""
    module = sys.modules[registry.lookup(info.name).__module__]
    test = doctest.DocTestParser().get_doctest(
        info.example, globs=dict(vars(module)), name=info.name, filename=None, lineno=0
    )
    # An example need not give its schedule a name, so the only way to get it is to spy on the
    # calls.
    call = BaseSchedule.__call__
    with mock.patch.object(BaseSchedule, "__call__", autospec=True, side_effect=call) as spy:
        doctest.DocTestRunner().run(test)
    schedule, steps = spy.call_args.args
    return schedule, steps


def _length_to_draw(curve: Curve, example_steps: int | list[int]) -> int:
    """Returns a length that shows an example's steps, and the first few nearby breakpoints."""
    # A single step is placed in the middle of the plot.
    max_step = max(example_steps) if isinstance(example_steps, list) else 2 * example_steps
    nearby = curve.breakpoints(stop=20 * max_step)
    bends = [mark.step for mark in nearby[:_MAX_BREAKPOINTS_DRAWN]]
    return int(_MARGIN * max(max_step, _MIN_STEPS_DRAWN, *bends))


def _draw_gallery() -> None:
    # Imported here, since the tests import this module also where matplotlib is not installed.
    from matplotlib.figure import Figure

    schedules = analysis.describe()
    rows = math.ceil(len(schedules) / _COLUMNS)
    figure = Figure(figsize=(_PANEL_WIDTH * _COLUMNS, _PANEL_HEIGHT * rows), layout="constrained")
    for number, info in enumerate(schedules, start=1):
        schedule, example_steps = _run_example(info)
        curve = schedule.Replayed().curve
        length = schedule.run.total_steps
        if length is None:
            length = _length_to_draw(curve, example_steps)
        steps, values = downsampling.line(CurveScan(curve, length))
        axes = figure.add_subplot(rows, _COLUMNS, number, xticks=[], yticks=[])
        axes.plot(steps, values, linewidth=1.3)
        axes.update_datalim([(0, 0)])  # With no ticks, the y-axis must include 0.
        title_lines = _TITLE_LINE.findall(info.name.replace("Schedule", ""))
        axes.set_title("\n".join(title_lines), fontsize=8)
        axes.spines[["top", "right"]].set_visible(False)
    with files.replacing(GALLERY) as scratch:
        figure.savefig(scratch, dpi=100, metadata={"Comment": stamp()})


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
    _draw_gallery()
