"""How a schedule or a plan shows itself in a notebook: its curve, and the fields that were set."""

import base64
import html

from lingsched.analysis import plots
from lingsched.analysis.group_text import describe_optimizer
from lingsched.errors import ConfigError, MissingExtraError
from lingsched.plan import Plan, groups
from lingsched.schedule import BaseSchedule


def display(subject: Plan | BaseSchedule) -> str:
    """The HTML. Names come from a config, so they appear only in a PNG or as escaped text."""
    table = ""
    try:
        if isinstance(subject, Plan) and groups.groups_of(subject):
            table = _groups_table(subject)
        png = plots.render(plots.plot({"": subject}), "png")
    except (ConfigError, MissingExtraError) as error:
        picture = f"<p>{html.escape(str(error))}</p>"
    else:
        encoded = base64.b64encode(png).decode()
        picture = f'<img src="data:image/png;base64,{encoded}" alt="The curve" width="640">'
    fields = f'<pre style="white-space: pre-wrap">{html.escape(repr(subject))}</pre>'
    return picture + table + fields


def _groups_table(plan: Plan) -> str:
    rows = []
    for description in describe_optimizer(groups.outline_optimizer(plan)):
        title = html.escape(description.title)
        rows.append(f'<tr><th colspan="2" style="text-align: left">{title}</th></tr>')
        for label, fact in description.facts.items():
            # Outside `<code>`, a notebook would set what lies between two `$` as a formula.
            code = f"<code>{html.escape(fact)}</code>"
            rows.append(f'<tr><td>{label}</td><td style="text-align: left">{code}</td></tr>')
    return f"<table>{''.join(rows)}</table>"
