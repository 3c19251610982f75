"""`lingsched infer`."""

import argparse
import textwrap

from lingsched import analysis, units
from lingsched.cli import destination, options, output
from lingsched.cli.log_file import LogFile
from lingsched.cli.output import ExitCode
from lingsched.errors import ConfigError, attach_source, error_path, error_source, is_within
from lingsched.logs import mlflow
from lingsched.logs.reading import only_log
from lingsched.plan import Plan
from lingsched.plan.file_format import overrides, saving
from lingsched.run import Run

SUMMARY = "Write the shortest config that matches every rate in a run's log."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments."""
    parser.add_argument(
        "log", help="any log that `lingsched audit` reads, or a Trainer's checkpoint"
    )
    destination.add_config_options(parser)
    options.add_log_options(parser)
    options.add_set(parser)


def run(args: argparse.Namespace) -> ExitCode:
    """Runs the command."""
    log_file = LogFile(args.log, args)
    sources = [mlflow.split_run(log_file.path)[0]]
    destination.refuse_to_overwrite(sources, args.output)  # Fail before the slow search.
    name = args.schedule or "learning_rate"

    def read(facts: list[str]) -> tuple[Run, list[analysis.Log]]:
        known_run = _parse_run([*facts, *args.set])
        if (
            log_file.has_nominal_epochs
            and units.unit_of(known_run.params.length or "1 epoch") != "epochs"
        ):
            raise ConfigError("The run's length is not in epochs")
        return known_run, log_file.logs(known_run, name)

    known_run, logs = log_file.supplying_facts(read)
    with error_source(log_file.path):
        log = only_log(logs, name)
        result = analysis.inference(log, known_run, schedule=name)
    if log_file.has_nominal_epochs:
        result.params.run.steps_per_epoch = None
    if result.departure is not None:
        for remark in log.remarks:
            output.print_note(remark)
        _print_mismatch(result, as_json=args.format == "json")
        return ExitCode.CHECK_FAILED

    for remark in (*result.remarks, *result.left_open):
        output.print_note(remark)
    comments = textwrap.wrap(
        " ".join(result.left_open), destination.COMMENT_WIDTH, break_on_hyphens=False
    )
    destination.write_config(result.params, args, inputs=sources, comments=comments)
    return ExitCode.OK


def _parse_run(settings: list[str]) -> Run:
    """The run that `--set` describes. Only `run.*` can be set, since no schedule exists yet."""
    changes = overrides.parse(settings)
    for change in changes:
        if not is_within(change.path, "run"):
            raise ConfigError(
                "must be a field of the run, such as run.length or run.steps_per_epoch. "
                "To change anything else, edit the config that `infer` writes",
                change.path,
                change.source,
            )
    params = Plan.Params()
    sources = overrides.apply(params, changes, {})
    try:
        with error_path("run"):
            return Run.from_params(params.run)
    except ConfigError as error:
        attach_source(error, sources)
        raise


def _print_mismatch(result: analysis.Inference, *, as_json: bool) -> None:
    """Prints the closest plan. It writes no file, so that nobody trains with a wrong plan."""
    departure = result.departure
    assert departure is not None
    if as_json:
        best = saving.to_dict(result.params)
        output.print_json({"match": False, "departure": departure, "best": best})
        for sentence in result.left_open:
            output.print_note(sentence)
        return
    # Printed as comments, so that the output is still valid YAML.
    comments = [
        "NO SIMPLE PLAN matches every row of the log. This one is the closest.",
        f"It departs at step {departure.step:,}: "
        f"logged {departure.logged:.7g}, planned {departure.planned:.7g}",
        *textwrap.wrap(" ".join(result.left_open), destination.COMMENT_WIDTH),
    ]
    print(saving.to_text(result.params, comments=comments), end="")
    output.print_note(f"no simple plan fits: the best departs at step {departure.step:,}")
