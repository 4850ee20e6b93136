import argred

project = "argred"
release = argred.__version__
copyright = "The argred contributors"
extensions = ["sphinx.ext.autodoc"]
exclude_patterns = ["_build"]
autodoc_typehints = "none"
html_theme_options = {"page_width": "1100px"}
