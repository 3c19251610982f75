"""`list`: List the schedules, or show one's formula and fields."""

import argparse
import json
import textwrap

from lingsched import analysis
from lingsched.cli import options, output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Adds the command's arguments."""
    parser.add_argument("name", nargs="?", help="a schedule, such as Cosine or jax.Transformer")
    options.add_format(parser)


def run(args: argparse.Namespace) -> int:
    """Runs the command."""
    schedules = analysis.describe(args.name)
    if args.format == "json":
        output.print_json(schedules[0] if args.name else schedules)
        return 0
    for info in schedules:
        print(info.name)
        output.say(info.summary, "    ")
    if args.name:
        info = schedules[0]
        for paragraph in filter(None, info.details.split("\n\n")):
            print("\n" + textwrap.indent(textwrap.fill(paragraph, output.WIDTH - 4), "    "))
        print()
        for field in info.fields:
            default = "required" if field.required else f"default {json.dumps(field.default)}"
            facts = "; ".join(filter(None, [field.type, field.bounds, default]))
            output.say(f"{field.name} ({facts})", "  ")
            output.say(field.doc, "      ")
        print("\n" + textwrap.indent(info.example, "  "))
    return 0
