"""Reads what one line of console output shows: named numbers, a position, a progress bar.

One pattern reads `lr=1`, `lr: 1`, `lr 1` and `'lr': '1'` alike. A parser of JSON or Python would
not do for the last: such dicts hold `nan` and `tensor(1.)`, and the digits as written are needed.
Every repeat in these patterns is bounded or cannot start twice in one run, so time is linear.
"""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from lingsched.logs import columns

_ESCAPE = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]")

# A name is one word, with those before it that change its meaning: `skipped iterations` is no step.
_QUALIFIER = (
    "learning|global|weight|per|skipped|nan|warm-?up|decay|total|max|min|base|peak|initial|final"
    "|best|start|last|next|every|accumulation|optimization|eval|val|valid|validation|test|micro"
)
_NUMBER = r"[-+]?(?:(?:\d{1,40}(?:\.\d{0,40})?|\.\d{1,40})(?:e[-+]?\d{1,4})?|nan|inf(?:inity)?)"
_COUNT = r"\d{1,3}(?:,\d{3}){1,5}(?![\d.])|\d{1,18}"
_PAIR = re.compile(
    rf"""
    (?<![\w/.@-])
    (?P<name>(?:(?:{_QUALIFIER})[ ]){{0,2}}[a-z_][\w/.@-]{{0,80}})
    (?:\(train\)|(?<=setting[ ]learning[ ]rate)[ ]to)?
    (?P<separator>["']?[ ]{{0,40}}[:=][ \t]{{0,40}}|[ \t]{{1,40}})
    (?:
        (?P<list>[\[(][ ]?{_NUMBER}(?:,[ ]?{_NUMBER}){{1,999}},?[ ]?[\])])
      | (?:["'\[]|\((?={_NUMBER},[ ]?\))|[a-z][\w.]{{0,20}}\(\[?)?[ ]{{0,20}}
        (?:
            (?P<grouped>[1-9]\d{{0,2}}(?:,\d{{3}}){{1,5}})
          | (?P<number>\d{{1,9}},\d{{1,40}}(?:e[-+]?\d{{1,3}})?|{_NUMBER})
        )
        (?![\w%]|[.:-]\d|\.\w)
        (?:[ ]{{0,20}}(?:/|of[ ])[ ]{{0,20}}(?P<total>{_COUNT})(?![\w.]))?
        (?P<unit>[ ](?:[mu\u03bc]?s|m?secs?|seconds)(?![\w/]|[ ]?[:=]|[ ]\d))?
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
    r"\|[ ]{1,20}(?P<count>\d{1,18})/(?P<total>\d{1,18}) \[[\d:]{1,12}<[^\]\[]{0,2000}\]?", re.ASCII
)


class Position(NamedTuple):
    """So many of a total, as in `20/5000`."""

    done: int
    total: int


class Line(NamedTuple):
    """What a line shows, or the part of one between two carriage returns.

    Attributes:
        number: The line's number in the file.
        text: The line without colours.
        cells: The numbers by name, as they are written.
        totals: The number after the slash, for the names that have one.
        bar: The position of the progress bar, if it is one.
        batch: The position in the epoch, from a form such as `Epoch [1][50/7330]`.
        first_epoch: The number of the first epoch, if that form belongs to a known tool.
    """

    number: int
    text: str
    cells: dict[str, str]
    totals: dict[str, int]
    bar: Position | None = None
    batch: Position | None = None
    first_epoch: int | None = None

    @property
    def rate_names(self) -> list[str]:
        """The names of the cells that may hold a learning rate."""
        return [name for name in self.cells if _is_rate(name)]


@functools.lru_cache(maxsize=1024)
def _is_rate(name: str) -> bool:
    return columns.RATE.search(name.lower()) is not None


def lines(text: str, progress: Callable[[float], None] = lambda _: None) -> Iterator[Line]:
    """Each line, and each state of a line that was drawn over, that is not empty."""
    number = 1
    position = 0
    for index, match in enumerate(re.finditer(r"[^\r\n\x08]+", text)):
        if index % 10_000 == 0:
            progress(match.start() / len(text))
        number += text.count("\n", position, match.start())
        position = match.end()
        shown = _ESCAPE.sub("", match[0])
        if not shown.isascii():
            # Text that went through a web page or a chat has other spaces, colons and minus signs.
            shown = unicodedata.normalize("NFKC", shown).replace("\u2212", "-")
        # A bar ends with no line break, so whatever is printed next continues its line.
        start = 0
        for bar in _BAR.finditer(shown):
            line = _read(number, shown[start : bar.end()])
            yield line._replace(bar=Position(int(bar["count"]), int(bar["total"])))
            start = bar.end()
        if start < len(shown):
            yield _read(number, shown[start:])


def _read(number: int, text: str) -> Line:
    pairs = []
    totals: dict[str, int] = {}
    for match in _PAIR.finditer(text):
        name = match["name"]
        if match["unit"]:
            name += f" in{match['unit']}"  # `step 400 ms` is no step.
        pairs.append((name, match["list"] or match["number"] or match["grouped"].replace(",", "")))
        if match["total"]:
            totals.setdefault(name, int(match["total"].replace(",", "")))
    line = Line(number, text, dict(pairs), totals)
    if len(line.cells) < len(pairs):
        line = line._replace(cells=_numbered(pairs))
    place = _BATCH_OF_EPOCH.search(text) if pairs else None
    if place is None:
        return line
    line.cells.pop(place["label"].rstrip(":").removesuffix("(train)"), None)
    line.cells["epoch"] = place["epoch"]
    if place["share"] and place["label"].lower() != "train:":
        # `Train Epoch: 1 [640/60000 (1%)]`, from PyTorch's examples, counts examples.
        return line
    return line._replace(
        batch=Position(int(place["count"]), int(place["total"])), first_epoch=_first_epoch(place)
    )


def _numbered(pairs: list[tuple[str, str]]) -> dict[str, str]:
    """The cells of a line that repeats a name. `lr 1, lr 2` gives `lr/0` and `lr/1`."""
    distinct = list(dict.fromkeys(pairs))
    counts = Counter(name for name, _ in distinct)
    seen: Counter[str] = Counter()
    cells = {}
    for name, value in distinct:
        cells[f"{name}/{seen[name]}" if counts[name] > 1 else name] = value
        seen[name] += 1
    return cells


def _first_epoch(place: re.Match[str]) -> int | None:
    if place["label"] == "Epoch(train)" or re.fullmatch(r"Epoch \[\d+\]\[\d+/\d+", place[0]):
        return 1  # MMEngine and mmcv.
    if place["label"] == "Train:" or re.match(r"Epoch: \[\d+\]  \[", place[0]):
        return 0  # timm and Swin; MAE, DeiT and torchvision.
    return None
