"""Sphinx configuration. Build the site with `sphinx-build docs build/docs`."""

import re

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.util import logging

import boostwood

project = "boostwood"
release = boostwood.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "numpydoc"]
templates_path = ["_templates"]
exclude_patterns = ["_templates"]
default_role = "literal"  # docstrings put code in single backticks
smartquotes = False  # they would also convert the dashes of options and the quotes of strings
myst_heading_anchors = 3

autodoc_typehints = "none"  # the docstrings state the types
autodoc_member_order = "alphabetical"
numpydoc_show_class_members = False  # autodoc lists them
add_module_names = False
python_maximum_signature_line_length = 88
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"boostwood {release}"
html_static_path = ["_static"]
html_css_files = ["custom.css"]
html_copy_source = False
html_show_copyright = False
html_domain_indices = False


def append_navigation(app: Sphinx, page: str, source: list[str]) -> None:
    """Build the sidebar from the tables of index.md, so that the pages stay plain Markdown."""
    if page == "index":
        for section in source[0].split("\n## ")[1:]:
            caption = section.partition("\n")[0]
            pages = "\n".join(re.findall(r"^\| \[.+?\]\((.+?)\.md\)", section, re.MULTILINE))
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{pages}\n```\n"
    elif page == "reference":
        source[0] += "\n```{toctree}\n:hidden:\n\napi\n```\n"


def link_public_names(app: Sphinx, doctree: nodes.document) -> None:
    """Link each inline code span that is a public class or function to its API page."""
    for literal in list(doctree.findall(nodes.literal)):
        name = literal.astext().removeprefix("boostwood.")
        is_linkable = isinstance(literal.parent, nodes.paragraph)
        if is_linkable and re.fullmatch(r"sklearn\.\w+\.\w+", name):
            url = f"https://scikit-learn.org/stable/modules/generated/{name}.html"
            literal.replace_self(nodes.reference("", "", literal.deepcopy(), refuri=url))
        elif is_linkable and re.fullmatch(r"load|([A-Z]|plot\.|errors\.)\w+", name):
            # A name that is not documented, such as `TypeError`, stays unlinked.
            literal.replace_self(
                addnodes.pending_xref(
                    "",
                    literal.deepcopy(),
                    refdomain="py",
                    reftype="obj",
                    reftarget=name,
                    refspecific=True,
                )
            )


def format_role(match: re.Match[str]) -> str:
    return f"``{match[1]}``" if re.search(r"[_^\\]", match[1]) else match[1]


def adapt_docstring(
    app: Sphinx, kind: str, name: str, value: object, options: object, lines: list[str]
) -> None:
    """Reduce the formulas and cross-references of scikit-learn's inherited docstrings to text.

    Formulas would load MathJax from another host, and the references have no target in this site.
    """
    pattern = r":(?:math|ref|term):`([^`<]+?)\s*(?:<[^`]*>)?`"
    text = re.sub(pattern, format_role, "\n".join(lines))
    # In a shape such as (n_features_in_,), reStructuredText would read a hyperlink.
    lines[:] = text.replace("_,)", r"\_,)").split("\n")


def check_external_resources(app: Sphinx, error: Exception | None) -> None:
    """Warn about each page that loads a script, style sheet or image from another host."""
    for path in app.outdir.rglob("*.html"):
        for url in re.findall(
            r'(?:src|<link[^>]* href)="((?:https?:)?//[^"]+)', path.read_text("utf-8")
        ):
            logging.getLogger(__name__).warning("%s loads %s.", path.name, url)


def setup(app: Sphinx) -> None:
    app.connect("source-read", append_navigation)
    app.connect("doctree-read", link_public_names)
    app.connect("autodoc-process-docstring", adapt_docstring)
    app.connect("build-finished", check_external_resources)
