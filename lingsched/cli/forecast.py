"""`lingsched forecast`."""

import argparse

import numpy as np

from lingsched import forecast
from lingsched.analysis import plots
from lingsched.cli import destination, inputs, options, output
from lingsched.cli.output import ExitCode
from lingsched.errors import ConfigError
from lingsched.forecast.forecaster import TIE

SUMMARY = "Predict the final loss of configs, from earlier runs of the model."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments."""
    parser.add_argument("configs", nargs="+", metavar="config", help="a plan to predict")
    parser.add_argument(
        "--run",
        dest="runs",
        nargs=2,
        action="append",
        required=True,
        metavar=("CONFIG", "LOG"),
        help="a run to fit, which --set does not change; may be repeated",
    )
    parser.add_argument("-o", "--output", help="draw the curves in a .png, .svg or .pdf file")
    parser.add_argument(
        "--force", action="store_true", help="answer instead of refusing, and mark the result"
    )
    parser.add_argument("--loss-column", metavar="NAME", help="the logs' name or tag for the loss")
    options.add_log_options(parser)
    options.add_config_options(parser, several_configs=True)
    options.add_set(parser)
    options.add_format(parser)


def run(args: argparse.Namespace) -> ExitCode:
    """Runs the command."""
    file_format = None if args.output is None else plots.format_from_suffix(args.output)
    count = len(args.configs)
    paths = [*args.configs, *(config for config, _ in args.runs)]
    logs = [log for _, log in args.runs]
    loaded = inputs.load_params(paths, args, [args.set] * count + [[]] * len(args.runs))
    plans = [inputs.instantiate(params, keep_nested=False) for params in loaded]
    names = inputs.append_keys(paths, args.key)[:count]
    if len(set(names)) < count:
        raise ConfigError("are not all different. Give each once", "the configs")
    candidates = dict(zip(names, plans[:count], strict=True))

    forecaster = forecast.fit(
        zip(plans[count:], logs, strict=True),
        loss_column=args.loss_column,
        step_column=args.step_column,
        rate_column=args.rate_column,
        schedule=args.schedule,
        force=args.force,
    )
    for measured in forecaster.runs:
        for remark in measured.remarks:
            output.print_note(f"{measured.log}: {remark}")
    outcomes = forecaster.compare(candidates, force=args.force)
    for outcome in outcomes:
        for problem in outcome.warnings:
            output.print_note(f"warning: {outcome.name}: {problem}")
    if args.format == "json":
        output.print_json(_to_json(forecaster, outcomes))
    else:
        _print_table(forecaster, outcomes)
    if file_format is not None:
        figure = forecast.plot(forecaster, candidates, force=args.force)
        destination.write(plots.render(figure, file_format), args.output, inputs=[*paths, *logs])
    return ExitCode.OK


def _to_json(forecaster: forecast.Forecaster, outcomes: list[forecast.Outcome]) -> object:
    runs = [
        {
            "log": run.log,
            "column": run.column,
            "points": len(run.steps),
            "first_step": int(run.steps[0]),
            "last_step": int(run.steps[-1]),
            "mean_miss": float(np.abs(forecaster.fitted(run) - run.losses).mean()),
            "remarks": run.remarks,
        }
        for run in forecaster.runs
    ]
    return {
        "law": "multi-power",
        "numbers": forecaster.numbers,
        "runs": runs,
        "forecasts": outcomes,
        "forced": any(outcome.overruled for outcome in outcomes),
    }


def _print_table(forecaster: forecast.Forecaster, outcomes: list[forecast.Outcome]) -> None:
    for run in forecaster.runs:
        extent = f"{len(run.steps)} points from step {run.steps[0]:,} to {run.steps[-1]:,}"
        output.print_text(f"fitted to {run.column} of {run.log} ({extent})")
    print()
    rows = [
        (
            f"{outcome.rank} (tie)" if outcome.ties else outcome.rank,
            f"{outcome.loss:.3f}",
            f"+{outcome.gap:.3f}" if index > 0 else "",
            f"{outcome.steps:,}",
            f"{outcome.name} (FORCED)" if outcome.overruled else outcome.name,
        )
        for index, outcome in enumerate(outcomes)
    ]
    headers = ["rank", "final loss", "gap", "steps", "config"]
    output.print_table(rows, align=["left", "right", "right", "right", "left"], headers=headers)
    if any(outcome.ties for outcome in outcomes):
        print()
        output.print_text(f"A tie is a gap of under {TIE} to another, which is too small to call.")
    for problem in forecaster.overruled:
        output.print_text(f"FORCED: {problem}.")
    for outcome in outcomes:
        for problem in outcome.overruled:
            if problem not in forecaster.overruled:
                output.print_text(f"FORCED: {outcome.name}: {problem}.")
