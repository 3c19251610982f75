"""What the readers of all tools share. Every other module in `tools/` is one tool."""
