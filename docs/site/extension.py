"""A Sphinx extension: formulas as MathML, the fields of Params, and checked links to names."""

import inspect
import pkgutil
import re

from docutils import nodes
from latex2mathml.converter import convert
from pygments.lexers.special import TextLexer
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.util import logging
from sphinx.util.inspect import signature, stringify_signature
from sphinx.writers.html5 import HTML5Translator

from docs import generate
from lingsched.analysis.catalogue import describe_fields
from lingsched.hyperparams import TypedParams

_FULL_NAME = re.compile(r"lingsched(_jax)?(\.\w+)+")
_FILE_NAMES = ("lingsched.yaml",)
_logger = logging.getLogger(__name__)


def setup(app: Sphinx) -> None:
    """Registers the hooks with `app`."""
    # Browsers draw MathML themselves, so a formula needs no script and no network.
    app.add_html_math_renderer("mathml", (_write_formula, None), (_write_formula, None))
    app.add_lexer("csv", TextLexer)
    app.connect("autodoc-process-docstring", _keep_summary_whole, priority=0)
    app.connect("autodoc-process-docstring", _add_fields)
    app.connect("autodoc-process-signature", _fix_signature)
    app.connect("doctree-read", _link_full_names)


def _write_formula(writer: HTML5Translator, node: nodes.Element) -> None:
    display = "block" if isinstance(node, nodes.math_block) else "inline"
    mathml = convert(node.astext(), display=display)
    # The converter passes on a command that it does not know, as text.
    if unknown := re.search(r"\\[a-zA-Z]+", mathml):
        _logger.warning("The formula has an unknown command, %s", unknown[0], location=node)
    writer.body.append(mathml)
    raise nodes.SkipNode


def _keep_summary_whole(
    app: Sphinx, what: str, name: str, thing: object, options: object, lines: list[str]
) -> None:
    """Napoleon reads an attribute's first line as `type: text`. This gives it an empty type."""
    if lines and what in ("attribute", "property"):
        lines[0] = f": {lines[0]}"


def _fix_signature(
    app: Sphinx, what: str, name: str, thing: type, options: object, shown: str, returns: str
) -> tuple[str, None] | None:
    """The arguments of a class, in the two cases where Sphinx shows them badly."""
    if what != "class" or not shown:
        return None
    # A dataclass spells a default in this way, which Sphinx cannot parse.
    if "<factory>" in shown:
        return shown.replace("<factory>", "..."), None
    if not hasattr(thing, "__sphinx_mock__"):
        return None
    # Its base is the mock of a framework's class, whose arguments would hide its own.
    constructor = signature(inspect.getattr_static(thing, "__init__"), bound_method=True)
    text = stringify_signature(
        constructor, show_return_annotation=False, unqualified_typehints=True
    )
    return text, None


def _add_fields(
    app: Sphinx, what: str, name: str, thing: object, options: object, lines: list[str]
) -> None:
    """Adds the fields of a class's Params to its docstring, since each is described on itself."""
    params = getattr(thing, "Params", thing)
    if what != "class" or not (inspect.isclass(params) and issubclass(params, TypedParams)):
        return
    fields = [field for field in describe_fields(params()) if "." not in field.name]
    if fields:
        lines += ["", ".. rubric:: Fields", ""]
    for field in fields:
        default = generate.default_in_words(field)
        lines.append(f"* `{field.name}` ({field.type}; {default}): {field.doc}")
    lines.append("")


def _link_full_names(app: Sphinx, page: nodes.document) -> None:
    """Links code such as `lingsched.load` to its entry, and warns if there is no such thing."""
    for code in list(page.findall(nodes.literal)):
        name = code.astext().partition("(")[0]
        if not _FULL_NAME.fullmatch(name) or name in _FILE_NAMES:
            continue
        try:
            pkgutil.resolve_name(name)
        except (AttributeError, ImportError) as error:
            _logger.warning("%s does not exist: %s", name, error, location=code)
        if isinstance(code.parent, nodes.paragraph):
            link = addnodes.pending_xref(refdomain="py", reftype="obj", reftarget=name)
            code.parent.replace(code, link)
            link.append(code)
