"""How a schedule or a plan shows itself in a notebook: its curve, and the fields that were set."""

import base64
import html

from lingsched.analysis import plots
from lingsched.errors import ConfigError, MissingExtraError
from lingsched.plan import Plan
from lingsched.schedule import BaseSchedule


def display(subject: Plan | BaseSchedule) -> str:
    """The HTML. Names come from a config, so they appear only in a PNG or as escaped text."""
    try:
        png = plots.render(plots.plot({"": subject}), "png")
    except (ConfigError, MissingExtraError) as error:
        picture = f"<p>{html.escape(str(error))}</p>"
    else:
        encoded = base64.b64encode(png).decode()
        picture = f'<img src="data:image/png;base64,{encoded}" alt="The curve" width="640">'
    return f'{picture}<pre style="white-space: pre-wrap">{html.escape(repr(subject))}</pre>'
