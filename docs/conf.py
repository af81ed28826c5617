"""Settings for ``sphinx-build -W --keep-going -q docs build/manual``, which needs no network."""

import bayestpp

project, release = "bayestpp", bayestpp.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme, html_title, html_show_copyright = "furo", project, False

myst_heading_anchors = 3  # The anchors that GitHub makes, so one link serves both.

default_role = "py:obj"
add_module_names = False
autodoc_default_options = {"members": True}
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # The docstrings give the types in words.
autodoc_preserve_defaults = True
napoleon_use_param = napoleon_use_rtype = False
napoleon_custom_sections = [("Attributes", "params_style")]  # Several may share an entry.
smartquotes = False  # It would curl the quotes around an option's values.
toc_object_entries_show_parents = "hide"
