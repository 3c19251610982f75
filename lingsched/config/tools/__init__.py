"""Other tools' config files, in a file for each tool: how to recognise one, and what it means.

Each file ends with its `Tool`, which `recognition.py` lists. A tool reads its keys through a
`Source`, which keeps account of them.
"""
