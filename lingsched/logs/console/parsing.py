"""Finds where one line of console output has its named numbers, its counters and its bar.

One pattern reads `lr=1`, `lr: 1`, `lr 1` and `'lr': '1'` alike. A parser of JSON or Python would
not do for the last: such dicts hold `nan` and `tensor(1.)`, and the digits as written are needed.
Every repeat in these patterns is bounded or cannot start twice in one run, so time is linear.
No pattern tells one digit from another, so a layout holds for any line that differs only in those.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from lingsched.logs import columns

# The names of counters, in the order of preference. A global one never restarts with an epoch.
# A batch's number always does, so it gives a step only in a line that also shows the epoch.
# Where batches are accumulated, `step` counts updates and `iter` batches.
COUNTER = re.compile(
    r"""(?:train(?:ing|er)?[/_])?(?:
        (?P<global>global.?(?:steps?|iter(?:ation)?)|(?:num|total)_updates|g_?step)
      | (step|current_steps?)
      | (iter|iteration|itr)
      | (\[batch/batches\])
      | (steps|iters|iterations|updates?|it)
      | (?P<batch>batch|batch_idx|batches)
    )""",
    re.VERBOSE,
)
# Counters that have no name in the line.
IN_EPOCH, UNNAMED, BAR, KERAS_BAR = "[batch/batches]", "[count]", "[bar]", "[keras]"
HEADING, VAL_LOSS = "[epoch of heading]", "val_loss"

# The names that one tool gives to the usual things, by a text that its lines begin with or hold.
_ALIASES = {
    re.compile(r"^s:\d"): {"s": "global_step", "trl": "loss", "tel": VAL_LOSS},  # llm.c.
    re.compile("train_num_updates"): {"train_num_updates": "num_updates", "train_lr": "lr"},
}
_ARGUMENTS = re.compile(r"(?:Namespace|Arguments|Config)\(")
# Lines that have a role of their own. The first pattern that is found decides.
_ROLES = {
    "wipe": re.compile(r"^\s+$"),
    "crash": re.compile(r"^Traceback \(most recent call last\)"),
    "trainer": re.compile(r"'epoch': "),
    "unlabelled bar": re.compile(r"^ {0,20}\d{1,3}%\|"),
    "announcement": re.compile("setting learning rate to"),
    "deepspeed": re.compile(r"skipped=\d{1,18}, lr=.{0,9999} mom="),
    "inexact step": re.compile(
        r"(?i)\b(?:step|iter|iteration)s?[ :=]{1,20}[\d.]{1,20}[kmb]\b|\d{1,12}-\d{1,12}batch"
    ),
}

# A name is one word, with those before it that change its meaning: `skipped iterations` is no step.
_QUALIFIER = (
    "learning|global|weight|per|skipped|nan|warm-?up|decay|total|max|min|base|peak|initial|final"
    "|best|start|last|next|every|accumulation|optimization|eval|val|valid|validation|test|micro"
    "|number[ ]of|batch(?=[ ]size)"
)
_NUMBER = r"[-+]?(?:(?:\d{1,40}(?:\.\d{0,40})?|\.\d{1,40})(?:e[-+]?\d{1,4})?|nan|inf(?:inity)?)"
_GROUPED = r"\d{1,3}(?:,\d{3}){1,5}"
_PAIR = re.compile(
    rf"""
    (?<![\w/.@-])
    (?P<name>(?:(?:{_QUALIFIER})[ ]){{0,2}}[a-z_][\w/.@-]{{0,80}}
        (?:\((?!train\))[\w./-]{{1,20}}\)(?=["']?[:=]))?)
    (?:\(train\)|(?<=setting[ ]learning[ ]rate)[ ]to)?
    (?:["']?[ ]{{0,40}}[:=][ \t]{{0,40}}|[ \t]{{1,40}})
    (?:
        (?P<list>[\[(][ ]?{_NUMBER}(?:,[ ]?{_NUMBER}){{1,999}},?[ ]?[\])])
      | (?:["'\[]|\((?={_NUMBER},[ ]?\))|[a-z][\w.]{{0,20}}\(\[?)?[ ]{{0,20}}
        (?P<number>{_GROUPED}|\d{{1,9}},\d{{1,40}}(?:e[-+]?\d{{1,3}})?|{_NUMBER})
        (?![\w%\0]|[.:-]\d|\.[\w\0])
        (?:[ ]{{0,20}}(?:/|of[ ])[ ]{{0,20}}(?P<total>{_GROUPED}|\d{{1,18}})(?![\w.]))?
        (?P<unit>[ ](?:[mu]?s|m?secs?|seconds)(?![\w/]|[ ]?[:=]|[ ]\d))?
    )
    """,
    re.IGNORECASE | re.VERBOSE | re.ASCII,
)

# mmcv's `Epoch [1][50/7330]`, MAE's `Epoch: [0]  [ 20/312]`, timm's `Train: 0 [  50/1251 (  4%)]`
# and Swin's `Train: [0/300][10/1251]`.
_BATCH_OF_EPOCH = re.compile(
    r"""
    \b(?P<label>epoch(?:\(train\))?:?|train:)[ ]{0,20}
    \[?[ ]{0,9}(?P<epoch>\d{1,9})(?:/[ ]{0,9}\d{1,9})?\]?[ ,]{0,20}
    [\[(][ ]{0,20}(?P<count>\d{1,12})[ ]?/[ ]{0,20}(?P<total>\d{1,12})(?P<share>[ ]\()?
    """,
    re.IGNORECASE | re.VERBOSE | re.ASCII,
)

# tqdm's ` 10%|█   | 20/200 [00:01<00:09, 20.0it/s, lr=0.1]`, from its last `|` on.
_BAR = re.compile(
    r"\| {1,20}(?P<count>\d{1,18})/(?P<total>\d{1,18}) \[[\d:]{1,12}<[^\]\[]{0,2000}\]?"
)
_UNNAMED = re.compile(
    r"(?:^|[-|\]] ) {0,20}\[ {0,20}(?P<count>\d{1,12}) ?/ {0,20}(?P<total>\d{1,12})\]"
)
# The releases of Keras whose bars count examples show no rate in them, or give the time per sample.
_KERAS_BAR = re.compile(r" {0,20}(?P<count>\d{1,12})/(?P<total>\d{1,12}) (?!.*/sample)")
_HEADING = re.compile(r"[-=*#\[ ]{0,80}epoch:? ?(\d{1,9})( ?/ ?\d{1,9})?[-=*#\]: ]{0,80}", re.I)

_EVAL = r"(?:val|valid|validation|eval|evaluation)"
_VAL_LOSS = re.compile(rf"{_EVAL}[ _/.-]loss|loss[_/]{_EVAL}", re.I)
_EVAL_PREFIX = re.compile(rf"^{_EVAL}[ _/]", re.I)
_LABEL = re.compile(rf"(?<![\w/.=-])(?:train|training|test|({_EVAL}))(?![\w/.=-])", re.I)
# Any other word before `loss`, as in `aux loss`, names a part of it.
_PART_OF_LOSS = re.compile(rf"(?<![\w/.-])(?!(?:{_EVAL}|lm|total|mean|avg|average) )[a-z]+ $", re.I)
_MEGATRON = re.compile(r"validation loss at (?:(iteration \d+ )|[^|]{1,80})\| lm loss value:")
_RECALLED = re.compile(r"\b(?:best|lowest|previous)\b", re.I)


@dataclass
class Line:
    """Where a line has its numbers. A progress bar ends a line, whatever is printed after it.

    Attributes:
        cells: By name, the numbers that are no counters.
        counters: By name in lower case.
        totals: The number after a counter's slash, by the counter's name.
        names: Where the names of the cells stand, by name.
        role: A key of `_ROLES`, if one fits.
        evaluation: `whole` if it has a validation loss, or `partial` for a part's or a batch's.
        is_labelled: Whether the line as a whole is marked as an evaluation's.
        first_epoch: The number of the first epoch, if the line's form belongs to a known tool.
    """

    cells: dict[str, slice] = field(default_factory=dict)
    counters: dict[str, slice] = field(default_factory=dict)
    totals: dict[str, slice] = field(default_factory=dict)
    names: dict[str, slice] = field(default_factory=dict)
    role: str = ""
    evaluation: str = ""
    is_labelled: bool = False
    first_epoch: int | None = None

    @property
    def has_values(self) -> bool:
        """Whether it has any cell but an epoch."""
        return bool(self.cells.keys() - {"epoch", HEADING})

    def add_counter(self, name: str, match: re.Match[str], group: str = "count") -> None:
        """Adds a counter, and its total if the match has one."""
        self.counters[name] = slice(*match.span(group))
        if match["total"]:
            self.totals[name] = slice(*match.span("total"))


def parse(text: str, step_name: str | None) -> Iterator[tuple[int, str, Line]]:
    """The offset, the text and the content of each part of a line of ASCII.

    >>> [(_, text, line)] = parse("iteration 20/ 5000 | learning rate: 1.2E-04 |", None)
    >>> text[line.counters["iteration"]], text[line.cells["learning rate"]]
    ('20', '1.2E-04')

    Args:
        text: The line.
        step_name: In lower case, the user's name for the step. It is a counter whatever it is.
    """
    start = 0
    for end in [*(bar.end() for bar in _BAR.finditer(text)), len(text)]:
        if part := text[start:end]:
            yield start, part, _parse_part(part, step_name)
        start = end


def _parse_part(text: str, step_name: str | None) -> Line:
    line = Line(role=next((role for role, mark in _ROLES.items() if mark.search(text)), ""))
    if heading := _HEADING.fullmatch(text):
        return Line({HEADING: slice(*heading.span(1))})
    aliases = next((names for mark, names in _ALIASES.items() if mark.search(text)), {})
    pairs = list(_PAIR.finditer(text))
    if _ARGUMENTS.search(text):  # Of all the settings, only the Trainer's interval is of use.
        pairs = [pair for pair in pairs if pair["name"] == "logging_steps"]
    counts = Counter(pair["name"] for pair in pairs)
    seen: dict[str, int] = {}
    for pair in pairs:
        name = aliases.get(pair["name"], pair["name"])
        if pair["unit"]:
            name += f" in{pair['unit']}"  # `step 400 ms` is no step.
        # The label in `eval step 50` is no part of the counter's name.
        counter = _EVAL_PREFIX.sub("", name).lower()
        is_counter = COUNTER.fullmatch(counter) or counter == step_name
        if is_counter and pair["number"]:
            line.add_counter(counter + " again" * (counter in line.counters), pair, "number")
            line.is_labelled |= counter != name.lower()
            continue
        if name.lower() == "epoch" and "epoch" not in line.cells:
            name = "epoch"
        elif counts[pair["name"]] > 1:  # `lr 1, lr 2` gives `lr/0` and `lr/1`.
            seen[name] = seen.get(name, -1) + 1
            name = f"{name}/{seen[name]}"
        line.cells[name] = slice(*pair.span("list" if pair["list"] else "number"))
        line.names[name] = slice(*pair.span("name"))

    if pairs and (place := _BATCH_OF_EPOCH.search(text)):
        line.cells.pop("Train", None)
        line.cells["epoch"] = slice(*place.span("epoch"))
        # `Train Epoch: 1 [640/60000 (1%)]`, from PyTorch's examples, counts examples.
        if not place["share"] or place["label"].lower() == "train:":
            line.add_counter(IN_EPOCH, place)
            line.first_epoch = _first_epoch(place)
    for name, match in [
        (BAR, _BAR.search(text)),
        (UNNAMED, _UNNAMED.search(text)),
        (KERAS_BAR, _KERAS_BAR.match(text)),
    ]:
        if match:
            line.add_counter(name, match)
    _find_validation_loss(text, line)
    return line


def _first_epoch(place: re.Match[str]) -> int | None:
    if place["label"] == "Epoch(train)" or re.fullmatch(r"Epoch \[\d+\]\[\d+/\d+", place[0]):
        return 1  # MMEngine and mmcv.
    if place["label"] == "Train:" or re.match(r"Epoch: \[\d+\]  \[", place[0]):
        return 0  # timm and Swin; MAE, DeiT and torchvision.
    return None


def _find_validation_loss(text: str, line: Line) -> None:
    """Makes a loss the cell `val_loss`, if its name or a label before it says that it is one."""
    is_whole = not line.counters.keys() & {BAR, IN_EPOCH, UNNAMED}
    name = next(filter(_VAL_LOSS.fullmatch, line.cells), None)
    if (megatron := _MEGATRON.search(text)) and "value" in line.cells:
        # A run ends with evaluations of another size, `on validation set` and `on test set`.
        name, is_whole, line.is_labelled = "value", bool(megatron[1]), True
    elif name is None:
        name = next((name for name in line.cells if name.lower() == "loss"), None)
        if name is None or not _has_evaluation_label(text[: line.names[name].start], line):
            return
        is_whole &= not _PART_OF_LOSS.search(text[: line.names[name].start][-50:])
        line.is_labelled = True
    if _RECALLED.search(text, 0, line.cells[name].start):
        return
    line.evaluation = "whole" if is_whole else "partial"
    # Under a name such as `loss`, it would pass for the training loss.
    place = line.cells[name] if columns.is_evaluation(name) else line.cells.pop(name)
    if is_whole:
        line.cells = {VAL_LOSS: place} | line.cells


def _has_evaluation_label(text: str, line: Line) -> bool:
    """Whether the last label in the text is an evaluation's. The `val` of `val acc` is none."""
    metrics = {line.names[name].start for name in line.names if not name.lower().endswith("epoch")}
    labels = [label for label in _LABEL.finditer(text) if label.start() not in metrics]
    return bool(labels and labels[-1][1])
