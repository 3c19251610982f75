"""`audit`: Check that the rates a run logged are the config's."""

import argparse

from lingsched import analysis
from lingsched.cli import options, output

_FINDINGS_SHOWN = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments."""
    parser.add_argument("config", help=options.CONFIG_HELP)
    parser.add_argument(
        "log", help="event files or their folder, CSV, JSON Lines, trainer_state.json"
    )
    options.add_log_options(parser)
    options.add_set(parser)
    options.add_format(parser)


def run(args: argparse.Namespace) -> int:
    """Runs the command."""
    plan = options.load_plan(args.config, args.set, quiet=True)
    name, log = options.load_log(args.log, plan, args)
    result = analysis.audit(plan[name], log)
    for remark in result.remarks:
        output.remark(remark)
    if plan.total_steps and log.steps[-1] > plan.total_steps:
        output.remark(f"the log goes on past the run's {plan.total_steps:,} steps")
    rows = f"{result.rows:,} rows, from step {log.steps[0]:,} to {log.steps[-1]:,}"
    if args.format == "json":
        output.print_json(result)
    elif (first := result.departure) is None:
        output.say(f"{name}: the log matches the plan ({rows})")
    else:
        output.say(f"{name}: the log DEPARTS from the plan ({rows})")
        values = f"logged {first.logged:.7g}, planned {first.planned:.7g}"
        output.say(f"first at step {first.step:,}: {values}", "  ")
        for found in result.findings[:_FINDINGS_SHOWN]:
            output.say(
                f"{found['kind']} from step {found['from_step']:,}: {found['explanation']}", "  "
            )
        if len(result.findings) > _FINDINGS_SHOWN:
            print("  ... --format json lists more")
    return 0 if result.match else 1
