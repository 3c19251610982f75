"""How a schedule or a plan shows itself in a notebook: its curve, and the fields that were set."""

import base64
import html

from lingsched.analysis import plots
from lingsched.errors import ConfigError, MissingExtraError
from lingsched.plan import Plan
from lingsched.schedule import BaseSchedule


def display(subject: Plan | BaseSchedule) -> str:
    """HTML, in which the picture is an image and all else is escaped text."""
    try:
        picture = base64.b64encode(plots.render(plots.plot({"": subject}), "png")).decode()
        curve = f'<img src="data:image/png;base64,{picture}" alt="The curve" width="640">'
    except (ConfigError, MissingExtraError) as error:
        curve = f"<p>{html.escape(str(error))}</p>"
    return f'{curve}<pre style="white-space: pre-wrap">{html.escape(repr(subject))}</pre>'
