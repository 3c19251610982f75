"""What a trainer prints: rows among progress bars, prefixes and other lines."""

from lingsched.logs.console.rows import read as read
from lingsched.logs.console.scanning import has_rows as has_rows
