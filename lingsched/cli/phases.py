"""The table of a schedule's phases."""

from lingsched import units
from lingsched.cli import output
from lingsched.cli.output import Alignment
from lingsched.plan.landmarks import Stretch
from lingsched.run import Run

_PHASES_SHOWN = 12


def print_phases(phases: list[Stretch], run: Run) -> None:
    """Prints a row for each, with its end in steps and in the unit that the config uses."""
    unit = _unit_of_data(phases, run)
    columns: dict[str, Alignment] = {"until step": "right"}
    if unit is not None:
        columns[unit] = "right"
    columns |= {"value": "left", "ended by": "left"}
    rows = []
    for phase in phases[:_PHASES_SHOWN]:
        row = [f"{phase.stop:,}"]
        if unit is not None:
            row.append(units.short(float(run.consumed(phase.stop, unit))))
        row += [_course(phase), _ended_by(phase)]
        rows.append(row)
    output.table(rows, align=list(columns.values()), headers=list(columns))
    if len(phases) > _PHASES_SHOWN:
        output.say_list_is_cut_short()


def _unit_of_data(phases: list[Stretch], run: Run) -> str | None:
    """The first of epochs, examples or tokens that the config is written in, if any."""
    amounts = [run.params.length] + [phase.written for phase in phases]
    for amount in amounts:
        if amount:
            unit = units.parse(amount).unit
            if unit not in ("steps", "%"):
                return unit
    return None


def _course(phase: Stretch) -> str:
    if phase.trend == "holds":
        return f"holds {phase.first:.3g}"
    return f"{phase.trend} {phase.first:.3g} to {phase.last:.3g}"


def _ended_by(phase: Stretch) -> str:
    cause = phase.field or "the run"
    if phase.written:
        return f"{cause} ({phase.written})"
    return cause
