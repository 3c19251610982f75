"""`lingsched plot`."""

import argparse
import os
import sys
from pathlib import Path

from lingsched import analysis
from lingsched.analysis import plots
from lingsched.cli import destination, inputs, options, output
from lingsched.cli.log_file import LogFile
from lingsched.cli.output import ExitCode
from lingsched.errors import ConfigError

SUMMARY = "Draw configs on shared axes, as PNG, SVG or PDF."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments."""
    parser.add_argument("configs", nargs="+", metavar="config", help=options.CONFIG_HELP)
    parser.add_argument(
        "-o", "--output", required=True, help="a .png, .svg or .pdf file, or - for stdout"
    )
    parser.add_argument(
        "--format",
        choices=plots.FORMATS,
        type=str.lower,
        help="for an output whose suffix names no format (default: png)",
    )
    units = ["steps", "tokens", "examples", "epochs", "%"]
    parser.add_argument(
        "--x", choices=units, type=str.lower, help="the x axis (default: steps, if they are known)"
    )
    parser.add_argument("--log-x", action="store_true", help="make the x axis logarithmic")
    parser.add_argument("--log-y", action="store_true", help="make the y axis logarithmic")
    parser.add_argument("--overlay", metavar="LOG", help="the log of a run of the first config")
    options.add_log_options(parser)
    options.add_config_options(parser, several_configs=True)
    options.add_set(parser)


def run(args: argparse.Namespace) -> ExitCode:
    """Runs the command."""
    file_format = _choose_format(args.output, args.format)
    # Any other unit, and a log, needs the real length.
    relative: set[int] | None = None if args.overlay or args.x not in (None, "%") else set()
    loaded = inputs.load_params(args.configs, args, relative=relative)
    x = args.x or ("%" if relative else "steps")
    plans = [inputs.instantiate(params, keep_nested=False) for params in loaded]
    logs = {}
    if args.overlay:
        name = inputs.logged_schedule(plans[0], args)
        log, *others = LogFile(args.overlay, args).logs_for(plans[0])
        if name not in plans[0]:
            raise ConfigError("must name the logged schedule, as the rate is fixed", "--schedule")
        logs[name] = log
        for remark in log.remarks:
            output.print_note(remark)
        for reason, count in log.left_out.items():
            output.print_note(f"{count:,} row(s) are not drawn: {reason}")
        if rest := ", ".join(other.column for other in others if other.schedule is None):
            output.print_note(f"drew {log.column}. For another, give --rate-column: {rest}")
    labels = inputs.append_keys(_legend_labels(args.configs), args.key)
    labelled = dict(zip(labels, plans, strict=True))
    figure = analysis.plot(labelled, x=x, log_x=args.log_x, log_y=args.log_y, logs=logs)
    input_files = [*args.configs, args.overlay] if args.overlay else args.configs
    destination.write(plots.render(figure, file_format), args.output, inputs=input_files)
    return ExitCode.OK


def _choose_format(target: str, requested: str | None) -> str:
    """Returns the format that the file's suffix names, or else the one that `--format` does."""
    suffix = Path(target).suffix.lower().removeprefix(".")
    if suffix in plots.FORMATS:
        return suffix
    if destination.is_stdout(target):
        if sys.stdout.isatty() and requested != "svg":
            problem = "is a terminal, which cannot show an image. Name a file, or use `show`"
            raise ConfigError(problem, "--output")
    elif requested is None:
        is_pipe_or_device = os.path.exists(target) and not os.path.isfile(target)
        if not is_pipe_or_device:
            raise ConfigError("must end in .png, .svg or .pdf. Or give --format", source=target)
    return requested or "png"


def _legend_labels(paths: list[str]) -> list[str]:
    """Returns the files' stems, or their whole paths if two of the stems are the same."""
    stems = [Path(path).stem for path in paths]
    return stems if len(set(stems)) == len(set(paths)) else paths
