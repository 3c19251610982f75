"""Renders a schedule or a plan in a notebook: its curve, and the fields that were set."""

import base64
import html

from lingsched.analysis import plots
from lingsched.errors import ConfigError, MissingExtraError
from lingsched.plan import Plan, groups
from lingsched.schedule import BaseSchedule


def display(subject: Plan | BaseSchedule) -> str:
    """Returns the HTML. Names from a config appear only in a PNG or as escaped text."""
    table = ""
    try:
        if isinstance(subject, Plan) and groups.optimizer_groups(subject):
            table = _groups_table(subject)
        png = plots.render(plots.plot({"": subject}), "png")
    except (ConfigError, MissingExtraError) as error:
        image = f"<p>{html.escape(str(error))}</p>"
    else:
        encoded = base64.b64encode(png).decode()
        image = f'<img src="data:image/png;base64,{encoded}" alt="The curve" width="640">'
    fields = f'<pre style="white-space: pre-wrap">{html.escape(repr(subject))}</pre>'
    return image + table + fields


def _groups_table(plan: Plan) -> str:
    rows = []
    for table in groups.format_outline(groups.outline_optimizer(plan)):
        title = html.escape(table.title)
        rows.append(f'<tr><th colspan="2" style="text-align: left">{title}</th></tr>')
        for label, text in table.rows.items():
            # Outside `<code>`, a notebook would render the text between two `$` as LaTeX.
            code = f"<code>{html.escape(text)}</code>"
            rows.append(f'<tr><td>{label}</td><td style="text-align: left">{code}</td></tr>')
    return f"<table>{''.join(rows)}</table>"
