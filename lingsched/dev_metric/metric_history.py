"""`MetricHistory`: where an evaluation job records a metric for the trainer."""

import os
import posixpath
import sys
import weakref
from collections.abc import Callable
from typing import Annotated, Any, ClassVar

from lingsched.dev_metric import records
from lingsched.errors import ConfigError, InvalidValueError, error_path
from lingsched.hyperparams import Params as AnyParams
from lingsched.hyperparams import TypedParams, checking, field, tree
from lingsched.hyperparams.fields import FieldType


def _validate_path(value: object) -> str:
    """Returns `value` as a string, or raises if it is not valid in a file path."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    text: str = checking.coerce(value, str)
    try:
        is_valid = b"\0" not in os.fsencode(text)
    except UnicodeEncodeError:
        is_valid = False
    if not is_valid:
        raise InvalidValueError("valid in a file path", text, "Remove the escaped character")
    return text


_PathPart = Annotated[str, FieldType("text", _validate_path)]


class MetricHistory:
    """The history of one metric of one job, in `logdir/jobname/metric.history.txt`.

    An evaluation job appends to it. A `DevBasedSchedule` or an `EarlyStop` whose `metric_history`
    has the same Params reads it, in the same process or in another.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as logdir:
    ...     history = MetricHistory(MetricHistory.Params().Set(logdir=logdir, metric="loss"))
    ...     history.Append(1000, 2.5)
    ...     found = history.Read()
    True
    >>> list(found.steps), list(found.metrics)
    ([1000], [2.5])

    Args:
        params: A `MetricHistory.Params`, which is validated and copied.

    Attributes:
        params: The copy, which may still be changed.
        listener: Set by the `Tracker` that watches this history. It is a weak reference to the
            method that receives the records if there is no `logdir`.
        window: Also set by that `Tracker`. For this many steps, a missing tag is not an error.
    """

    class Params(TypedParams):
        _stays_editable = True

        name: str = field("MetricHistory", doc="A name for this history.")
        jobname: _PathPart = field("eval_dev", doc="The job that evaluates.")
        metric: _PathPart = field("log_pplx", doc="The metric, and its tag in event files.")
        minimize: bool = field(True, doc="Whether lower is better.")
        logdir: Annotated[Any, FieldType("path", _validate_path)] = field(
            "", doc="The run's folder or URL. If empty, records stay within this process."
        )
        tfevent_file: bool = field(False, doc="Read the job's TensorBoard event files instead.")
        local_filesystem: bool = field(False, doc="Ignored. It exists for Lingvo programs.")

    _instances: ClassVar[weakref.WeakSet["MetricHistory"]] = weakref.WeakSet()
    # Keeps the latest history of each job and metric alive. As in Lingvo, `ConditionalAppend` then
    # reaches it even if the program holds no reference to it.
    _metric_histories_map: ClassVar[dict[tuple[str, str], "MetricHistory"]] = {}

    def __init__(self, params: Params) -> None:
        self.params: MetricHistory.Params = checking.checked_copy(params)
        self.listener: Callable[[], Callable[[int, float], None] | None] = lambda: None
        self.window: float = 0
        self._reader: records.TextReader | records.EventReader | None = None
        self._reader_source: tuple[object, ...] = ()
        self._instances.add(self)
        self._metric_histories_map[params.jobname, params.metric] = self

    @property
    def hist_file(self) -> str:
        """The file, or the pattern of the event files."""
        p = self.params
        name = "events.out.tfevents*" if p.tfevent_file else f"{p.metric}.history.txt"
        return posixpath.join(os.path.expanduser(p.logdir), p.jobname, name)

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
        """Records one evaluation: in the file, or, with no `logdir`, in the listening schedule.

        In a file, a step that does not advance replaces the records from that step on.

        Args:
            global_step: The step that was evaluated: a whole number, or a tensor that holds one.
            value: The metric, likewise a number or a tensor.

        Returns:
            True, unless `tfevent_file` is set. Nothing is written then, since the evaluation job
            writes its own event files.

        Raises:
            ConfigError: An argument is not such a number, or there is no `logdir` and nothing
                watches this history.
            OSError: The file cannot be written.
        """
        step, metric = as_record(global_step, value)
        if self.tfevent_file:
            return False
        if self.params.logdir:
            records.append(self.hist_file, step, metric)
            return True
        callback = self.listener()
        if callback is None:
            raise ConfigError("must be set for records to go anywhere, got ''", "logdir")
        callback(step, metric)
        return True

    def Read(self) -> records.Records | None:
        """Reads the new records in the file. An invalid line is skipped with a warning.

        Returns:
            All records so far, with the arrays `steps` and `metrics`, which later reads update in
            place. None if there is no `logdir`, or no file yet.

        Raises:
            OSError: The file cannot be read, or is text beyond `limits.LOG_BYTES`.
            ConfigError: Evaluations keep arriving, but in another format or under another tag.
        """
        p = self.params
        if not p.logdir:
            return None
        # The Params may have been changed since the last read.
        source = (p.logdir, p.jobname, p.metric, p.tfevent_file)
        if self._reader is None or source != self._reader_source:
            self._check_tilde_folder()
            if p.tfevent_file:
                folder = posixpath.dirname(self.hist_file)
                self._reader = records.EventReader(folder, p.metric, self.window)
            else:
                self._reader = records.TextReader(self.hist_file)
            self._reader_source = source
        try:
            return self._reader.read()
        except FileNotFoundError:
            return None

    def _check_tilde_folder(self) -> None:
        """Release 0.1.0 did not expand `~`, so a resumed run may have records under `./~`."""
        literal = posixpath.join(self.params.logdir, self.params.jobname)
        expanded = os.path.expanduser(literal)
        if os.path.isdir(literal) and not os.path.isdir(expanded):
            raise ConfigError(
                f"./{literal} is not read, since ~ is the home folder. Move its files to {expanded}"
            )

    @classmethod
    def ConditionalAppend(cls, jobname: str, metric: str, global_step: Any, value: Any) -> bool:
        """Appends to every history of this job and metric that exists in this process.

        A file that several of them share gets the record once.

        Args:
            jobname: The `jobname` of the histories to append to.
            metric: Their `metric`.
            global_step: The step that was evaluated.
            value: The metric's value at that step.

        Returns:
            Whether any history accepted the record.
        """
        by_destination: dict[str | int, MetricHistory] = {}
        for history in list(cls._instances):
            if history.params.jobname != jobname or history.metric != metric:
                continue
            if history.params.logdir:
                by_destination[history.hist_file] = history
            elif history.listener() is not None:
                by_destination[id(history)] = history
        # A list, since `any` would stop at the first history that accepts the record.
        appended = [history.Append(global_step, value) for history in by_destination.values()]
        return any(appended)

    @staticmethod
    def SetLogdirInMetricHistories(params: AnyParams, logdir: str | os.PathLike[str]) -> None:
        """Sets the `logdir` of every history in a tree of Params, in place.

        Args:
            params: Any Params. Histories are found at any depth, also in lists and mappings.
            logdir: The run's folder or URL.
        """
        for _, node in tree.nodes(params):
            if isinstance(node, MetricHistory.Params):
                node.logdir = os.fspath(logdir)


def _reset_readers_after_fork() -> None:
    """Discards the readers, since a read in progress in another thread never ends in a child."""
    for history in MetricHistory._instances:
        history._reader = None


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_reset_readers_after_fork)


def as_record(step: object, metric: object) -> records.MetricRecord:
    """Validates a step and a metric, which may be tensors, and returns Python numbers."""
    with error_path("step"):
        number = _to_float(step)
        if not records.is_step(number):
            raise InvalidValueError("a whole number from 0", step)
    with error_path("metric"):
        return int(number), _to_float(metric)


def _to_float(value: Any) -> float:
    try:
        if hasattr(value, "item"):  # NumPy, JAX and PyTorch: this also accepts an array of size 1.
            return float(value.item())
        return float(value)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        fix = "Record it outside compiled code, or use the explicit state in JAX"
        raise InvalidValueError("a concrete scalar", value, fix) from None
