"""Chooses the columns of a table that hold a schedule's values."""

import itertools
from collections import defaultdict
from collections.abc import Container
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lingsched.errors import ConfigError, brief
from lingsched.logs import cells, columns, counters
from lingsched.logs.table import Column, Table

_MAX_GROUPS = 1000
_MAX_RENAMINGS = 20


class Choice(NamedTuple):
    """The values of a schedule in a log.

    Attributes:
        table: The log, in which each entry of a list of rates has become a column such as `lr[1]`.
        groups: For each group of parameters, the names that its column has in turn.
        remarks: What was assumed.
    """

    table: Table
    groups: list[list[str]]
    remarks: list[str]


def choose(
    table: Table,
    schedule: str,
    wanted: str | None,
    step_column: str | None,
    taken: Container[str] = (),
) -> Choice:
    """The columns that `wanted` names, or else the likeliest for `schedule` that are not `taken`.

    Raises:
        ConfigError: There is none.
    """
    if wanted is None:
        ranked = columns.rates([name for name in table.columns if name not in taken], schedule)
        if not table.is_long:
            ranked.append(columns.named(table.columns, "value"))  # TensorBoard's export.
    else:
        ranked = [columns.named(table.columns, wanted)]
        ranked.append(columns.named(table.columns, wanted.rpartition("[")[0] or wanted))
    if sum(map(len, ranked)) > _MAX_GROUPS:
        raise columns.several(
            [name for names in ranked for name in names], schedule, "--rate-column"
        )

    table, ranked = _with_lists_spread(table, ranked)
    if wanted is not None and not ranked[0]:
        ranked = [columns.named(ranked[1], wanted)]
    if not any(ranked):
        raise columns.missing(table.columns, wanted, schedule, "--rate-column")
    # Settings such as `lr_scheduler: cosine` have no numbers or no steps. If nothing else is left,
    # they stay, so that reading them says what is wrong.
    logged = [[name for name in names if is_logged(table, name, step_column)] for names in ranked]
    names, *passed_over = [names for names in (logged if any(logged) else ranked) if names]

    groups = _by_renaming(table, names)
    # A schedule such as `muon_lr` is logged by its name. Beside the plain rate, any other may be
    # that of a group which follows the same schedule.
    if not columns.is_plain_rate(schedule):
        own = set(columns.of_schedule(names, schedule))
        groups = [group for group in groups if own.intersection(group)] or groups
    remarks = []
    if wanted is None:
        others = [name for rest in passed_over for name in rest if name.lower() != "value"]
        others += columns.decays_or_groups(table.columns)
        if others:
            remarks.append(f"the {schedule} is taken from {brief(names)}, not {brief(others)}")
        if names[0].lower() == "value":
            remarks.append(f"the log does not name its values, which are taken as the {schedule}")
    return Choice(table, groups, remarks)


def is_logged(table: Table, name: str, step_column: str | None) -> bool:
    """Whether the column has numbers in rows with a step, as a setting above the rows has not."""
    column = table.columns[name]
    counter_names = itertools.chain(*counters.candidates(table, step_column))
    has_step = any(np.isfinite(table.values_at(each, column.rows)).any() for each in counter_names)
    return has_step and len(column.non_numbers()) < len(column.rows)


def _with_lists_spread(table: Table, ranked: list[list[str]]) -> tuple[Table, list[list[str]]]:
    entries = {name: _entries(table, name) for names in ranked for name in names}
    added = {name: column for each in entries.values() for name, column in each.items()}
    ranked = [[entry for name in names for entry in entries[name]] for names in ranked]
    left_out = {entry: table.left_out.get(name, {}) for name in entries for entry in entries[name]}
    return replace(table, columns={**table.columns, **added}, left_out=left_out), ranked


def _entries(table: Table, name: str) -> dict[str, Column]:
    """A column for each place in the lists that the cells hold, or the column itself."""
    column = table.columns[name]
    if not any("," in text for text in column.written.values()):
        return {name: column}
    by_place: dict[int, dict[int, str]] = defaultdict(dict)
    for row, text in column.texts().items():
        items = cells.items(text)
        if len(items) > _MAX_GROUPS:
            problem = f"has more than {_MAX_GROUPS:,} rates in one row. Is it the right column?"
            raise ConfigError(problem, name, table.place(row))
        for place, item in enumerate(items):
            by_place[place][row] = item
    if len(by_place) == 1 or name in table.unusable:
        return {name: column}
    return {
        f"{name}[{place}]": Column.of_texts(list(by_row), list(by_row.values()))
        for place, by_row in by_place.items()
    }


def _by_renaming(table: Table, names: list[str]) -> list[list[str]]:
    """Groups the names that one column has in turn, as when a run is resumed by other code."""
    groups: list[list[str]] = []
    for name in sorted(names, key=lambda name: table.columns[name].rows.min(initial=len(table))):
        for group in groups[:_MAX_RENAMINGS]:
            is_open = len(group) < _MAX_RENAMINGS
            if is_open and all(_is_renamed_to(table, earlier, name) for earlier in group):
                group.append(name)
                break
        else:
            groups.append([name])
    return groups


def _is_renamed_to(table: Table, earlier: str, later: str) -> bool:
    rows, later_rows = table.columns[earlier].rows, table.columns[later].rows
    if not len(rows) or not len(later_rows):
        return False
    are_synonyms = columns.is_plain_rate(earlier) and columns.is_plain_rate(later)
    if not table.is_long and rows[-1] < later_rows[0]:
        return True
    if not are_synonyms or np.isin(rows, later_rows).any():
        return False
    if not table.step_names:
        return not table.is_long
    # In a long table no two columns share a row, so only their steps can tell.
    name = table.step_names[0][0]
    steps, later_steps = table.values_at(name, rows), table.values_at(name, later_rows)
    shared = np.count_nonzero(np.isin(steps, later_steps))
    return bool(2 * shared < min(len(rows), len(later_rows)))
