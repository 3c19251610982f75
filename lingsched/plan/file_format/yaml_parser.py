"""Parses YAML and JSON to plain data, recording the line that each value came from.

ruamel.yaml composes the text into a graph of nodes, and `to_document` converts one node. Its
loader is not used, so no tag can construct an object. The rest of a larger file is never converted,
so it may contain anything that is valid YAML.
"""

import functools
import itertools
import math
import re
from typing import Any, NamedTuple, TypeAlias, cast

from lingsched import limits
from lingsched.errors import ConfigError, brief, join
from lingsched.hyperparams import literals
from lingsched.limits import Budget, check_config_size
from lingsched.plan.file_format.document import Document
from lingsched.plan.file_format.unresolved import Unreadable

YamlNode: TypeAlias = Any
"""A node of ruamel.yaml, whose `id` is `scalar`, `sequence` or `mapping`.

An alias is the same object as its anchor, so nodes may be shared or form cycles. `tag` is None
unless the text has one.
"""

_KEYWORDS = {
    "": None,
    "~": None,
    "null": None,
    ".inf": math.inf,
    "+.inf": math.inf,
    "-.inf": -math.inf,
    ".nan": math.nan,
}
_MERGE_KEY = "<<"
_UNDEFINED_ALIAS_STYLE = "*"  # Marks the scalar node that stands in for such an alias.
_NO_BREAK_SPACE = "\xa0"
_LIMIT_FIX = "Flatten or shorten it. An alias counts as a copy of its anchor"

# One or two words, such as `cosine` or `2.5 epochs`, with no character that is YAML syntax.
_SIMPLE_TEXT = re.compile(r"\w[\w.%/+-]*( \w+)?")
_MAX_SIMPLE_TEXT_LENGTH = 79  # The writer might fold longer text over two lines.

# What follows the comma if a comma inside brackets splits a number. `[1,5]` is an ordinary list,
# so there only a leading zero is suspect. In `{peak: 1,5}` the rest would be a key with no value.
_NUMBER_TAIL_IN_LIST = re.compile(r"0\d+([eE][-+]?\d+)?")
_NUMBER_TAIL_AS_KEY = re.compile(r"\d+([eE][-+]?\d+)?")


class LeadingZeroInt(int):
    """A number such as `0500`. It is decimal in a plan, but octal to PyYAML, which tools use."""


def parse(text: str, file: str) -> Document:
    """Parses a text that has a single YAML or JSON document. Errors call the text `file`.

    Raises:
        ConfigError: The text is malformed or exceeds the limits.
    """
    roots = _compose(text, file, Budget(file, _LIMIT_FIX), count_keys=False)
    documents = [to_document(root, file) for root in roots if not _is_null(root)]
    if len(documents) > 1:
        raise ConfigError("contains several YAML documents. Keep one", source=file)
    return documents[0] if documents else Document(None, {"": file})


def compose_outer_file(text: str, file: str) -> list[YamlNode]:
    """Returns the root node of each document in a larger file that may contain a plan."""
    return _compose(text, file, outer_file_budget(file), count_keys=True)


def outer_file_budget(file: str) -> Budget:
    """Bounds the time spent on the file around a plan. The plan itself gets the usual limits."""
    fix = "Move the plan to a file of its own"
    return Budget(file, fix, max_depth=2 * limits.NESTING, max_values=2 * limits.VALUES)


def _compose(text: str, file: str, budget: Budget, *, count_keys: bool) -> list[YamlNode]:
    # ruamel.yaml is slow to import, so `import lingsched` leaves it out.
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    check_config_size(text, file)
    if text.lstrip().startswith("{"):
        # JSON may be indented with tabs, which YAML forbids. Inside a string they are escaped.
        text = text.replace("\t", " ")
    yaml = YAML(typ="safe", pure=True)
    yaml.Scanner, yaml.Composer = _limited_scanner_and_composer()
    yaml.composer.budget = budget
    yaml.composer.count_keys = count_keys
    try:
        return list(yaml.compose_all(text))
    except ConfigError:  # It is also a ValueError, and already says what is wrong.
        raise
    # ruamel.yaml raises the last three for a bad `%YAML` version or a bad `\U` escape.
    except (YAMLError, AssertionError, ValueError, OverflowError) as error:
        raise _syntax_error(error, text, file) from None


@functools.cache
def _limited_scanner_and_composer() -> tuple[Any, Any]:
    """Defines the subclasses that enforce the limits while the text is being parsed."""
    from ruamel.yaml.composer import Composer
    from ruamel.yaml.events import AliasEvent, ScalarEvent
    from ruamel.yaml.nodes import MappingNode, ScalarNode
    from ruamel.yaml.scanner import Scanner

    class LimitedScanner(Scanner):
        def need_more_tokens(self) -> bool:
            # The base class reads about 1,000 open brackets ahead, in quadratic time, before it
            # returns the first. That would delay the error for a text that is nested too deeply.
            if self.tokens and self.flow_level > 2 * limits.NESTING:
                return False
            return super().need_more_tokens()

        def scan_block_scalar_indentation(self) -> Any:
            # The base class refuses a first line that is blank but has spaces, which is valid YAML.
            spaces = next(index for index in itertools.count() if self.reader.peek(index) != " ")
            if self.reader.peek(spaces) == "\n":
                self.reader.forward(spaces)
                self.reader.column = 0
            return super().scan_block_scalar_indentation()

    class LimitedComposer(Composer):
        budget: Budget
        count_keys: bool

        def compose_node(self, parent: YamlNode, index: Any) -> YamlNode:
            event = self.parser.peek_event()
            if isinstance(event, AliasEvent):
                self.parser.get_event()
                if event.anchor in self.anchors:
                    return self.anchors[event.anchor]
                # An undefined alias is an error only if the plan uses it.
                marks = event.start_mark, event.end_mark
                node = ScalarNode("", event.anchor, *marks, style=_UNDEFINED_ALIAS_STYLE)
                node.tag = None
                return node

            line = event.start_mark.line + 1
            is_key = isinstance(parent, MappingNode) and index is None
            if self.count_keys or not is_key:
                self.budget.spend(line)
            self.anchors.pop(event.anchor, None)  # Reusing a name is valid, but ruamel.yaml warns.
            if isinstance(event, ScalarEvent):
                node = super().compose_node(parent, index)
                # JSON writes a character beyond 16 bits as two escapes, which the parser keeps.
                utf16 = node.value.encode("utf-16", "surrogatepass")
                node.value = utf16.decode("utf-16", "replace")
            else:
                with self.budget.nested(line):
                    node = super().compose_node(parent, index)
            node.ctag = event.ctag  # Keeps an explicit tag, and drops an inferred one.
            return node

    return LimitedScanner, LimitedComposer


def _syntax_error(error: Exception, text: str, file: str) -> ConfigError:
    """Formats the parser's error on one line, with the fix if the mistake is a common one."""
    # Only some of the parser's errors have these attributes.
    context = getattr(error, "context", None)
    problem = getattr(error, "problem", None)
    mark = getattr(error, "problem_mark", None)

    cause = ", ".join(part for part in (context, problem) if part)
    if not cause:
        cause = str(error).partition("\n")[0]
    if "\\t" in cause:  # The parser quotes the character that it stopped at, as `repr` does.
        cause += ". Indent with spaces, not tabs"
    elif "`" in cause:
        cause += ". Remove the ``` lines of Markdown around it"
    elif _NO_BREAK_SPACE in text:
        cause += ". The file has no-break spaces: replace them with plain ones"
    source = f"{file}:{mark.line + 1}" if mark else file
    return ConfigError(f"is not valid YAML or JSON: {cause}", source=source)


class Entry(NamedTuple):
    """One item of a sequence or a mapping.

    Attributes:
        name: The index or the key, or None if the key is not a scalar.
        key: The key's node. For an item of a sequence, the item itself.
        value: The value's node.
    """

    name: str | int | None
    key: YamlNode
    value: YamlNode


def line_of(node: YamlNode) -> int:
    """Returns the line where a node begins, counted from 1."""
    return int(node.start_mark.line) + 1


def entries(node: YamlNode, budget: Budget) -> list[Entry]:
    """Returns a node's items, with merge keys (`<<`) resolved. Duplicate keys are all returned.

    A mapping's own keys override merged ones, and of the mappings in `<<: [a, b]` the first wins.
    A `<<` whose value cannot be merged is returned as an entry. Merging is charged to `budget`.
    """
    if node.id == "scalar":
        return []
    if node.id == "sequence":
        return [Entry(index, item, item) for index, item in enumerate(node.value)]

    by_precedence: dict[YamlNode, list[Entry]] = {}  # Each mapping's own entries.
    stack = [node]
    while stack:
        mapping = stack.pop()
        if mapping in by_precedence:
            continue
        own = by_precedence[mapping] = []
        for key, value in mapping.value:
            if _is_merge_key(key):
                merged = value.value if value.id == "sequence" else [value]
                budget.spend(line_of(node), values=max(len(merged), 1))
                if all(item.id == "mapping" and item.tag is None for item in merged):
                    stack += reversed(merged)
                    continue
            own.append(Entry(key.value if _is_string(key) else None, key, value))

    by_name: dict[str | int | None, list[Entry]] = {}
    for own in reversed(by_precedence.values()):
        for name in {entry.name for entry in own} & by_name.keys():
            budget.spend(line_of(node), values=len(by_name[name]))
            by_name[name] = []  # Overridden. As in `dict.update`, the key keeps its position.
        for entry in own:
            by_name.setdefault(entry.name, []).append(entry)
    return [entry for same_name in by_name.values() for entry in same_name]


def to_document(node: YamlNode, file: str, key: str = "", line: int = 0) -> Document:
    """Converts a node to dicts, lists and scalars.

    A tag or a duplicate key gives an `Unreadable` and a deferred error. Other tools' configs have
    both, usually where they do not affect the learning rate.

    Args:
        node: The root of the data.
        file: The file's name, for errors.
        key: The node's path in a larger file, if it is not the top level.
        line: The line of that key.
    """
    _count_expanded_values(node, {}, Budget(file, _LIMIT_FIX))
    converter = _Converter(file, line)
    data = converter.convert(node, path="")
    return Document(data, converter.sources, key=key, deferred_errors=converter.deferred_errors)


def _count_expanded_values(node: YamlNode, counts: dict[YamlNode, int], budget: Budget) -> int:
    """Charges `budget` for a node with its aliases expanded, in time linear in the text.

    This rejects aliases that multiply long before converting them would reach the limit.
    """
    if node in counts or node.id == "scalar":
        count = counts.get(node, 1)
        budget.spend(line_of(node), values=count)
        return count
    counts[node] = 1  # Ends the recursion in a cycle, which `_Converter` reports.
    budget.spend(line_of(node))
    children = node.value if node.id == "sequence" else [value for _, value in node.value]
    with budget.nested(line_of(node)):
        counts[node] += sum(_count_expanded_values(child, counts, budget) for child in children)
    return counts[node]


class _Converter:
    """Converts nodes to plain data. An alias becomes a copy of its anchor's value."""

    def __init__(self, file: str, line: int) -> None:
        self._budget = Budget(file, _LIMIT_FIX, max_characters=limits.EXPANDED_CHARACTERS)
        self._ancestors: set[YamlNode] = set()
        self.sources = {"": self._budget.source(line)}
        self.deferred_errors: list[ConfigError] = []

    def convert(self, node: YamlNode, path: str) -> Any:
        # `sources` stores each path, so long keys use up memory just as long values do.
        characters = len(path) + len(node.tag or "")
        if node.id == "scalar":
            characters += len(node.value)
        self._budget.spend(line_of(node), characters=characters)
        if node.tag is not None:
            problem = f"has the YAML tag {node.tag}. A config must be plain data: remove the tag"
            self.deferred_errors.append(ConfigError(problem, path, self._source(node)))
            return Unreadable(f"it has the YAML tag {node.tag}")
        if node.id == "scalar":
            return self._convert_scalar(node, path)
        if node in self._ancestors:
            problem = "is an alias of a mapping or list that contains it. Use a copy"
            raise ConfigError(problem, path, self.sources[path])
        self._ancestors.add(node)
        with self._budget.nested(line_of(node)):
            convert = self._convert_mapping if node.id == "mapping" else self._convert_sequence
            value = convert(node, path)
        self._ancestors.remove(node)
        return value

    def _convert_scalar(self, node: YamlNode, path: str) -> Any:
        if node.style == _UNDEFINED_ALIAS_STYLE:
            problem = f"refers to *{node.value}, which is undefined. Put the alias after its anchor"
            raise ConfigError(problem, path, self._source(node))
        value = _parse_unquoted(node.value) if _is_unquoted(node) else node.value
        is_ambiguous = type(value) is int and value > 7 and node.value.startswith("0")
        return LeadingZeroInt(cast(int, value)) if is_ambiguous else value

    def _convert_sequence(self, node: YamlNode, path: str) -> list[Any]:
        items = []
        previous = None
        for index, item in enumerate(node.value):
            self._check_split_number(previous, item, path, _NUMBER_TAIL_IN_LIST)
            item_path = f"{path}[{index}]"
            self.sources[item_path] = self._source(item)
            items.append(self.convert(item, item_path))
            previous = item
        return items

    def _convert_mapping(self, node: YamlNode, path: str) -> dict[str, Any]:
        merge_keys = [key for key, _ in node.value if _is_merge_key(key)]
        if len(merge_keys) > 1:  # The later one wins, as in PyYAML.
            self._defer_duplicate(join(path, _MERGE_KEY), *map(self._source, merge_keys[:2]))
        mapping: dict[str, Any] = {}
        previous = None
        for name, key, value_node in entries(node, self._budget):
            source = self._source(key)
            if not isinstance(name, str):
                raise ConfigError("has a key that is not a string", path, source)
            self._check_split_number(previous, key, path, _NUMBER_TAIL_AS_KEY)
            key_path = join(path, name)
            if name in mapping:
                self._defer_duplicate(key_path, self.sources[key_path], source)
            self.sources[key_path] = source
            value = self.convert(value_node, key_path)
            if _is_merge_key(key):  # After `convert`, which reports an undefined alias as such.
                raise ConfigError("can merge only mappings with <<", path, source)
            if name in mapping and mapping[name] != value:
                value = Unreadable("it is given twice, with different values")
            mapping[name] = value
            previous = value_node
        return mapping

    def _defer_duplicate(self, path: str, first_source: str, source: str) -> None:
        problem = f"is given twice, first at {first_source}. Keep one"
        self.deferred_errors.append(ConfigError(problem, path, source))

    def _check_split_number(
        self, before: YamlNode | None, after: YamlNode, path: str, number_tail: re.Pattern[str]
    ) -> None:
        """Rejects `0,001` inside brackets, which YAML would parse as two entries."""
        if before is None or not (_is_unquoted(before) and _is_unquoted(after)):
            return
        only_a_comma_between = before.end_mark.index + 1 == after.start_mark.index
        ends_in_a_digit = before.value[-1:].isdigit()
        if only_a_comma_between and ends_in_a_digit and number_tail.fullmatch(after.value):
            number = f"{before.value},{after.value}"
            raise ConfigError(
                f"has a comma inside the number {brief(number)}. "
                "Write a decimal comma as a point, and thousands as 10000 or 10_000",
                path,
                self._source(after),
            )

    def _source(self, node: YamlNode) -> str:
        return self._budget.source(line_of(node))


def needs_quotes(text: str) -> bool:
    """Whether `text` might be parsed as something else if it were written without quotes."""
    if len(text) > _MAX_SIMPLE_TEXT_LENGTH or not _SIMPLE_TEXT.fullmatch(text):
        return True
    return _parse_unquoted(text) != text


def _parse_unquoted(text: str) -> str | int | float | bool | None:
    keyword = text.lower()
    return _KEYWORDS[keyword] if keyword in _KEYWORDS else literals.parse_scalar(text)


def _is_string(node: YamlNode) -> bool:
    return bool(node.id == "scalar" and node.style != _UNDEFINED_ALIAS_STYLE)


def _is_unquoted(node: YamlNode) -> bool:
    """Whether `node` is a scalar that is neither in quotes nor a block of text."""
    return node.id == "scalar" and not node.style


def _is_null(node: YamlNode) -> bool:
    return _is_unquoted(node) and node.tag is None and _parse_unquoted(node.value) is None


def _is_merge_key(node: YamlNode) -> bool:
    """Whether `node` is `<<`. In quotes, that is an ordinary key."""
    return _is_unquoted(node) and node.value == _MERGE_KEY
