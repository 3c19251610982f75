"""Chooses between two counters that stand in the same lines, as in `iter 44 step 11`."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence

from lingsched.logs.console import counting
from lingsched.logs.console.counting import Counted


def choose(
    lines: Sequence[Sequence[Counted]], wanted: str | None, remark: Callable[[str], None]
) -> list[Counted]:
    """One counter for each line, but none for a line that has only the one that lost.

    Args:
        lines: The counters of each line, from the likeliest on.
        wanted: The user's name for the step.
        remark: Is told of the choice, if it is not the user's and makes a difference.
    """
    likeliest = [counters[0] for counters in lines]
    names = Counter((line[0].name, line[1].name) for line in lines if len(line) > 1)
    if not names:
        return likeliest
    [((taken, other), count)] = names.most_common(1)
    # fairseq's `update` is an amount of epochs, which is whole now and then.
    if 2 * count <= sum(row.name == taken for row in likeliest):
        return likeliest
    both = [line for line in lines if [row.name for row in line[:2]] == [taken, other]]
    firsts, seconds = [line[0] for line in both], [line[1] for line in both]
    is_wanted = wanted is not None and taken.lower() == wanted.lower()
    if not is_wanted and _second_is_better(firsts, seconds):
        taken, other = other, taken
    chosen = [next((row for row in line if row.name == taken), line[0]) for line in lines]
    if all(first.done == second.done for first, second in zip(firsts, seconds, strict=True)):
        return chosen
    if taken == firsts[0].name and not _advances(seconds):
        return chosen  # Such as Megatron-LM's count of skipped iterations.
    if wanted is None:
        cure = "" if other == counting.IN_BRACKETS else f". If not, give --step-column {other}"
        remark(f"`{taken}` and `{other}` differ, and `{taken}` is taken to count updates{cure}")
    kept = [row for row in chosen if row.name != other]
    if len(kept) < len(chosen):
        remark(f"Lines with `{other}` and no `{taken}` are left out: {len(chosen) - len(kept):,}")
    return kept


def _second_is_better(firsts: Sequence[Counted], seconds: Sequence[Counted]) -> bool:
    moves, second_moves = _moves(firsts), _moves(seconds)
    if len(moves) > 1 and not any(moves) and any(second_moves):
        return len({row.done for row in firsts}) == 1  # A setting, as the 30 of `decay step 30`.
    if moves != second_moves:
        return False
    # They count the same thing, and one may say better where in the run it is.
    if counting.restarts_each_epoch(firsts):
        goes_on = not counting.restarts_each_epoch(seconds)
        return goes_on or (firsts[0].total is None and seconds[0].total is not None)
    is_in_one_epoch = len({row.epoch for row in firsts}) == 1 and firsts[0].epoch is not None
    return is_in_one_epoch and seconds[0].is_batch and abs(firsts[0].done - seconds[0].done) <= 1


def _advances(rows: Sequence[Counted]) -> bool:
    moves = _moves(rows)
    return 2 * moves.count(0) <= len(moves) and any(row.done for row in rows)


def _moves(rows: Sequence[Counted]) -> list[int]:
    """How far the counter moves from each row to the next, within the epochs."""
    pairs = itertools.pairwise(rows)
    return [b.done - a.done for a, b in pairs if _epoch(a) == _epoch(b)]


def _epoch(row: Counted) -> str | None:
    return row.line.cells.get(counting.epoch_name(row.line) or "")
