"""`lingsched infer`."""

import argparse
import textwrap

from lingsched import analysis
from lingsched.cli import destination, options, output
from lingsched.cli.output import ExitCode
from lingsched.errors import ConfigError, attach_source, error_path, error_source, is_within
from lingsched.plan import Plan
from lingsched.plan.file_format import overrides, saving
from lingsched.run import Run

SUMMARY = "Write the shortest config that matches every rate in a run's log."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments."""
    parser.add_argument("log", help="any log that `lingsched audit` reads")
    destination.add_config_options(parser)
    options.add_log_options(parser)
    options.add_set(parser)


def run(args: argparse.Namespace) -> ExitCode:
    """Runs the command."""
    destination.refuse_to_overwrite([args.log], args.output)  # Fail before the slow search.
    known_run = _parse_run(args.set)
    name = args.schedule or "learning_rate"
    with output.progress(f"reading {args.log}") as progress:
        log = analysis.read_log(
            args.log,
            known_run,
            schedule=name,
            step_column=args.step_column,
            rate_column=args.rate_column,
            progress=progress,
        )
    with error_source(args.log):
        result = analysis.inference(log, known_run, schedule=name)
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
    destination.write_config(result.params, args, inputs=[args.log], comments=comments)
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
