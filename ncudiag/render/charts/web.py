"""A web page that draws charts and needs no network: the scripts are inside it."""

import json
from functools import cache
from html import escape

import vl_convert

from ncudiag.render.charts.marks import drawable

# Whatever a page holds, the browser fetches nothing for it.
_POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:"
# `ast` has Vega interpret its expressions, which the policy does not let it compile.
_DRAW = "const drawChart = (place, spec) => vegaEmbed(place, spec, {renderer: 'svg', actions: false, ast: true});"


def text(value: str) -> str:
    """Safe as an element's content and as a quoted attribute."""
    return escape(drawable(value))


def script_json(value: object) -> str:
    """JSON that cannot end the script element around it, nor open a comment in it."""
    return json.dumps(value, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def document(title: str, body: str, script: str, style: str = "") -> str:
    """`script` may call `drawChart(element, spec)`."""
    return (
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<title>{text(title)}</title>\n<link rel="icon" href="data:,">\n<style>\n{style}</style>\n</head>\n'
        f"<body>\n{body}\n<script>{_libraries()}</script>\n<script>\n{_DRAW}\n{script}</script>\n</body>\n</html>\n"
    )


@cache
def _libraries() -> str:
    return vl_convert.javascript_bundle()  # type: ignore[call-arg]  # its stub lacks the default
