"""MkDocs hook that lists every public name of the package on the Python API page."""

import rayshift

PLACEHOLDER = "<!-- public names -->"


def on_page_markdown(markdown: str, **_: object) -> str:
    directives = (f"::: rayshift.{name}" for name in rayshift.__all__)
    return markdown.replace(PLACEHOLDER, "\n\n".join(directives))
