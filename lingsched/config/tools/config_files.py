"""The key of the config file that a launch script passes to its trainer."""

from lingsched.config.tools import accounting

KEY = accounting.CONFIG_FILE_KEY
