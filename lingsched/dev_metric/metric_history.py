"""`MetricHistory`: where an evaluation job records a metric for the trainer."""

import contextlib
import os
import posixpath
import weakref
from collections.abc import Callable
from typing import Annotated, Any, ClassVar

from lingsched.dev_metric import records
from lingsched.errors import ConfigError, InvalidValueError, under
from lingsched.hyperparams import Params as AnyParams
from lingsched.hyperparams import TypedParams, checking, field, tree
from lingsched.hyperparams.fields import Kind


def _in_path(value: Any) -> str:
    text: str = checking.conform(os.fspath(value) if isinstance(value, os.PathLike) else value, str)
    with contextlib.suppress(UnicodeEncodeError):
        if b"\0" not in os.fsencode(text):
            return text
    raise InvalidValueError("text that a path can hold", text, "Remove the escaped character")


_Name = Annotated[str, Kind("text", _in_path)]


class MetricHistory:
    """The history of one metric of one job, in `logdir/jobname/metric.history.txt`.

    Attributes:
        params: Its Params, which may still be changed.
        listener: With no `logdir`, the method that takes the records instead of a file.
    """

    class Params(TypedParams):
        name: str = field("MetricHistory", doc="A name for this history.")
        jobname: _Name = field("eval_dev", doc="The job that evaluates.")
        metric: _Name = field("log_pplx", doc="The metric, and its tag in event files.")
        minimize: bool = field(True, doc="Whether lower is better.")
        logdir: Annotated[Any, Kind("path", _in_path)] = field(
            "", doc="The run's folder or URL. If empty, records stay within this process."
        )
        tfevent_file: bool = field(False, doc="Read the job's TensorBoard event files instead.")
        local_filesystem: bool = field(False, doc="Lingvo's. It has no effect: the path decides.")

    _alive: ClassVar[weakref.WeakSet["MetricHistory"]] = weakref.WeakSet()
    # As in Lingvo, the latest of each job and metric gets records even if nothing else holds it.
    _metric_histories_map: ClassVar[dict[tuple[str, str], "MetricHistory"]] = {}

    def __init__(self, params: Params) -> None:
        self.params: MetricHistory.Params = checking.checked_copy(params)
        self.listener: Callable[[], Callable[[int, float], None] | None] = lambda: None
        self._source: tuple[object, ...] = ()
        self._reader: records.TextReader | records.EventReader
        self._alive.add(self)
        self._metric_histories_map[params.jobname, params.metric] = self

    @property
    def hist_file(self) -> str:
        """The file, or the pattern of the event files."""
        p = self.params
        name = "events.out.tfevents*" if p.tfevent_file else f"{p.metric}.history.txt"
        return posixpath.join(p.logdir, p.jobname, name)

    @property
    def metric(self) -> str:
        """The metric's name."""
        return self.params.metric

    @property
    def minimize(self) -> bool:
        """Whether lower is better."""
        return self.params.minimize

    @property
    def tfevent_file(self) -> bool:
        """Whether the records come from event files."""
        return self.params.tfevent_file

    def Append(self, global_step: Any, value: Any) -> bool:
        """Records a value, and returns True. Event files are their job's to write: False."""
        step, metric = as_record(global_step, value)
        if self.tfevent_file:
            return False
        if self.params.logdir:
            records.append(self.hist_file, step, metric)
        elif listener := self.listener():
            listener(step, metric)
        else:
            raise ConfigError("must be set for records to go anywhere, got ''", "logdir")
        return True

    def Read(self) -> records.Records | None:
        """The records so far, or None if there is no file. Only what is new is read."""
        p = self.params
        if not p.logdir:
            return None
        if self._source != (source := (p.logdir, p.jobname, p.metric, p.tfevent_file)):
            if p.tfevent_file:
                self._reader = records.EventReader(posixpath.dirname(self.hist_file), p.metric)
            else:
                self._reader = records.TextReader(self.hist_file)
            self._source = source
        try:
            return self._reader.read()
        except FileNotFoundError:
            return None

    @classmethod
    def ConditionalAppend(cls, jobname: str, metric: str, global_step: Any, value: Any) -> bool:
        """Appends, once a file, to every history of this job and metric. True if there was one."""
        places = {
            each.hist_file if each.params.logdir else id(each): each
            for each in list(cls._alive)
            if (each.params.jobname, each.metric) == (jobname, metric)
            and (each.params.logdir or each.listener())
        }
        return sum(each.Append(global_step, value) for each in places.values()) > 0

    @staticmethod
    def SetLogdirInMetricHistories(params: AnyParams, logdir: str | os.PathLike[str]) -> None:
        """Sets the `logdir` of every history in `params`, at any depth."""
        for _, node in tree.nodes(params):
            if isinstance(node, MetricHistory.Params):
                node.logdir = os.fspath(logdir)


def as_record(step: Any, metric: Any) -> tuple[int, float]:
    """A step and a metric, given as numbers or as tensors that have values, as Python's own."""
    with under("step"):
        number = _number(step)
        if not records.is_step(number):
            raise InvalidValueError("a whole number from 0", step)
    with under("metric"):
        return int(number), _number(metric)


def _number(value: Any) -> float:
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        fix = "Record it outside compiled code, or use the explicit state in JAX"
        raise InvalidValueError("one number that is known now", value, fix) from None
