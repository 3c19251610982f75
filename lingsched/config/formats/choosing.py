"""Tells a config's syntax from its content, and parses it."""

from lingsched._io import files
from lingsched.errors import ConfigError
from lingsched.plan.file_format import documents
from lingsched.plan.file_format.document import Document


def parse_or_decode(content: bytes, file: str) -> Document | str:
    """The document in a pickle, TOML or a script. For any other file, its text."""
    from lingsched.config.formats import pickles, scripts, toml  # Keeps `import lingsched` quick.

    if pickles.is_pickle(content):
        return pickles.parse(content, file)
    text = files.decode(content, file)
    document = toml.parse_if_toml(text, file)
    if document is not None:
        return document
    if scripts.is_script(text):
        return scripts.parse(text, file)
    return text


def parse_yaml(text: str, file: str) -> Document:
    """The document in YAML or JSON."""
    faults: list[ConfigError] = []
    data, lines = documents.parse(text, file, faults)
    return Document(data, lines, faults=faults)
