"""Charts inside the report. The browser draws each when its section opens."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from altair.utils.schemapi import debug_mode

from ncudiag.render.charts.figure import CannotDraw, Figure
from ncudiag.render.charts.web import script_json
from ncudiag.render.report.markup import element


class Place(NamedTuple):
    draw: Callable[[], Figure]
    wide: bool = False


def gallery(places: Iterable[Place], *, brief: bool = False) -> str:
    """The charts that can be drawn, then why the others cannot: unless `brief`, with the command that would help."""
    figures, missing = [], []
    # Checking each part against Vega-Lite's schema would take most of a report's time. The tests do it instead.
    with debug_mode(False):
        for place in places:
            try:
                figures.append(_figure(place.draw(), place.wide))
            except CannotDraw as problem:
                missing.append(problem)
    if brief and missing:
        notices = element("p", ". ".join(each.title for each in missing) + ".", "dim")
    else:
        notices = "".join(map(_notice, missing))
    return f'<div class="gallery">{"".join(figures)}</div>\n<div class="undrawn">{notices}</div>'


def _notice(problem: CannotDraw) -> str:
    sentence = element("p", f"{problem.title}. {problem.reason}" + " To collect that:" * bool(problem.command), "dim")
    return sentence + (element("pre", problem.command) if problem.command else "")


def _figure(figure: Figure, wide: bool) -> str:
    spec = figure.plot.to_dict(validate=False)
    # The page's one theme stands in for whichever Altair has switched on.
    spec.pop("config", None)
    caption = element("strong", figure.title) + element("span", " ".join(figure.notes))
    return (
        f'\n<figure class="{"wide" if wide else "half"}"><figcaption>{caption}</figcaption><div class="chart"></div>'
        f'<script type="application/json">{script_json(spec)}</script></figure>'
    )
