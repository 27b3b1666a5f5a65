"""The settings of the manual's site, which `make docs` builds."""

project = "gpost"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_site"]
html_theme = "furo"
html_title = "gpost"
myst_heading_anchors = 3
highlight_language = "python"
default_role = "code"  # in the docstrings, `name` is code

# The docstrings give the types in words, and every attribute.
autodoc_typehints = "none"
autodoc_member_order = "bysource"
napoleon_google_docstring = False
napoleon_use_ivar = True
napoleon_use_rtype = False
suppress_warnings = ["ref.python"]  # a word of a type, such as "inputs", may also name several members
autodoc_default_options = {"exclude-members": "set_fit_request, set_predict_request, set_score_request"}
