"""What a trainer prints: rows among progress bars, prefixes and other lines."""

from lingsched.logs.console.rows import is_console as is_console
from lingsched.logs.console.rows import records as records
from lingsched.logs.console.rows import shows_rates as shows_rates
