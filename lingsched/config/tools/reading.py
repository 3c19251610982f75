"""Reads a config with its tool's reader."""

from lingsched.config.tools.tool import Tool

read = Tool.read
