"""The config file that a launch script hands to its trainer, beside its flags."""

from lingsched.config.tools.source import Source
from lingsched.plan.file_format.unresolved import Unreadable

KEY = "config"
"""Where a script's data has that file, as an `Unreadable`, however the command names it."""


def require_none(source: Source) -> None:
    """Refuses a script whose flags are only part of the arguments.

    A name in plain text passes: timm saves one among arguments that have the file's values already.
    """
    file = source.peek(KEY)
    if isinstance(file, Unreadable):
        raise source.error(
            KEY,
            f"may hold more of the arguments, and is not read ({file.cause}). Give lingsched that "
            "file, with each of the script's flags as --set source.FLAG=... "
            f"If it has no bearing, add --set source.{KEY}=null",
        )
