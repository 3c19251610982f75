"""Sphinx's settings."""

from pathlib import Path

import lingsched

project = "lingsched"
release = lingsched.__version__
extensions = [
    "myst_parser",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "docs.site.extension",
    "docs.site.reexports",
]
templates_path = [str(Path(__file__).with_name("templates"))]

# Pages are read as GitHub reads them.
myst_enable_extensions = ["dollarmath"]
myst_dmath_allow_space = False
myst_heading_anchors = 6

# In a docstring, as in Markdown, single backticks mean code.
default_role = "literal"
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
napoleon_numpy_docstring = False
# Napoleon would take what stands before a colon in `Returns` for a type.
napoleon_custom_sections = ["Returns", "Yields", ("Attributes", "params_style")]
add_module_names = False
maximum_signature_line_length = 80
python_use_unqualified_type_names = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"{project} {release}"
html_math_renderer = "mathml"
html_static_path = ["static"]
html_css_files = ["site.css"]
html_copy_source = False
html_show_copyright = False
