"""`lingsched list`."""

import argparse
import json
import textwrap

from lingsched import analysis
from lingsched.analysis.catalogue import FieldInfo, ScheduleInfo
from lingsched.cli import options, output
from lingsched.cli.output import ExitCode

SUMMARY = "List the schedules, or show one's formula and fields."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments."""
    parser.add_argument("name", nargs="?", help="a schedule, such as Cosine or jax.Transformer")
    options.add_format(parser)


def run(args: argparse.Namespace) -> ExitCode:
    """Runs the command."""
    schedules = analysis.describe(args.name)
    if args.format == "json":
        output.print_json(schedules[0] if args.name else schedules)
        return ExitCode.OK
    for info in schedules:
        print(info.name)
        output.print_text(info.summary, indent=4)
        if args.name:
            _print_details(info)
    return ExitCode.OK


def _print_details(info: ScheduleInfo) -> None:
    margin = " " * 4
    for paragraph in info.details.split("\n\n"):
        if paragraph:
            print()
            print(textwrap.indent(textwrap.fill(paragraph, output.WIDTH - len(margin)), margin))
    print()
    for field in info.fields:
        output.print_text(f"{field.name} ({_format_field_info(field)})", indent=2)
        output.print_text(field.doc, indent=6)
    print()
    print(textwrap.indent(info.example, "  "))


def _format_field_info(field: FieldInfo) -> str:
    parts = [field.type]
    if field.bounds:
        parts.append(field.bounds)
    if field.required:
        parts.append("required")
    else:
        parts.append(f"default {json.dumps(field.default)}")
    return "; ".join(parts)
