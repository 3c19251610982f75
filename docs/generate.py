"""Writes `schedules.md` and its gallery from the classes' own docstrings and fields."""

import doctest
import hashlib
import json
import math
import re
import sys
from pathlib import Path
from typing import Any
from unittest import mock

from lingsched import analysis
from lingsched._io import files
from lingsched.analysis import catalogue, sampling
from lingsched.hyperparams import registry
from lingsched.run import Run
from lingsched.schedule import BaseSchedule

PAGE, GALLERY = (Path(__file__).with_name(name) for name in ("schedules.md", "gallery.png"))
_COLUMNS = 5

_HEAD = """\
# Schedules

<!-- `make docs` writes this page from the classes. Edit them, not it. -->

`t` is the step, and step 0 is the first update. A boundary belongs to the later part. A field of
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
    """The text of the reference."""
    schedules = analysis.describe()
    index = " ·\n".join(f"[{s.name}](#{s.name.lower().replace('.', '')})" for s in schedules)
    blocks = [_HEAD.strip(), _table(catalogue.describe_fields(BaseSchedule.Params())), index]
    for info in schedules:
        _, is_jax, name = info.name.rpartition("jax.")
        own_import = f">>> from lingsched_jax.schedules import {name}\n" * bool(is_jax)
        example = f"```python\n{own_import}{info.example}\n```"
        blocks += [f"## {info.name}", info.summary, info.details, _table(info.fields), example]
    blocks += ["## The fields of a run", _table(catalogue.describe_fields(Run.Params()))]
    return "\n\n".join(filter(None, blocks)) + "\n"


def stamp() -> str:
    """What the gallery carries to show that it was drawn for this page."""
    return hashlib.sha256(page().encode()).hexdigest()


def _table(fields: list[catalogue.FieldInfo]) -> str:
    rows = [["Field", "Type", "Default", "Meaning"], ["---"] * 4]
    for field in fields:
        unset = "unset" if field.default in (None, {}) else f"`{json.dumps(field.default)}`"
        kind = ", ".join(filter(None, [field.type, field.bounds]))
        rows.append([f"`{field.name}`", kind, "required" if field.required else unset, field.doc])
    return "\n".join("| " + " | ".join(c.replace("|", r"\|") for c in row) + " |" for row in rows)


def _example(info: catalogue.ScheduleInfo) -> tuple[BaseSchedule, Any]:
    """The schedule that an example calls last, and the steps that it asks for."""
    names = dict(vars(sys.modules[registry.lookup(info.name).__module__]))
    test = doctest.DocTestParser().get_doctest(info.example, names, info.name, None, 0)
    call = BaseSchedule.__call__
    with mock.patch.object(BaseSchedule, "__call__", autospec=True, side_effect=call) as spy:
        doctest.DocTestRunner().run(test)
    schedule, steps = spy.call_args.args
    return schedule, steps


def _draw() -> None:
    from matplotlib.figure import Figure

    schedules = analysis.describe()
    rows = math.ceil(len(schedules) / _COLUMNS)
    figure = Figure(figsize=(2 * _COLUMNS, 1.15 * rows), layout="constrained")
    for number, info in enumerate(schedules, start=1):
        schedule, steps = _example(info)
        curve = schedule.Replayed().curve
        asked = max(steps) if isinstance(steps, list) else 2 * steps
        bends = [mark.step for mark in curve.breakpoints(20 * asked)[:3]]
        length = schedule.run.total_steps or int(1.3 * max(asked, 20, *bends))
        axes = figure.add_subplot(rows, _COLUMNS, number, xticks=[], yticks=[])
        axes.plot(*sampling.trace(curve, length), linewidth=1.3)
        axes.update_datalim([(0, 0)])
        lines = re.findall(r".{1,28}(?=[A-Z]|$)", info.name.replace("Schedule", ""))
        axes.set_title("\n".join(lines), fontsize=8)
        axes.spines[["top", "right"]].set_visible(False)
    with files.replacing(GALLERY) as scratch:
        figure.savefig(scratch, dpi=100, metadata={"Comment": stamp()})


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
    _draw()
