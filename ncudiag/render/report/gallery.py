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


def gallery(places: Iterable[Place]) -> str:
    """The charts that can be drawn, then a line for each that cannot."""
    figures, missing = [], []
    # Checking each part against Vega-Lite's schema would take most of a report's time. The tests do it instead.
    with debug_mode(False):
        for place in places:
            try:
                figures.append(_figure(place.draw(), place.wide))
            except CannotDraw as problem:
                missing.append(element("li", str(problem)))
    return f'<div class="gallery">{"".join(figures)}</div>' + f'<ul class="undrawn">{"".join(missing)}</ul>' * bool(
        missing
    )


def _figure(figure: Figure, wide: bool) -> str:
    spec = figure.plot.to_dict(validate=False)
    # The page's one theme stands in for whichever Altair has switched on.
    spec.pop("config", None)
    caption = element("strong", figure.title) + element("span", " ".join(figure.notes))
    return (
        f'\n<figure class="{"wide" if wide else "half"}"><figcaption>{caption}</figcaption><div class="chart"></div>'
        f'<script type="application/json">{script_json(spec)}</script></figure>'
    )
