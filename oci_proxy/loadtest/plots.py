"""Plots as inline SVG, coloured by the report's style sheet."""

import math
from dataclasses import dataclass
from html import escape

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 480, 260, 58, 18, 12, 44
COLOURS = 6
MAX_POINTS = 1000

Point = tuple[float, float]


@dataclass(frozen=True)
class Series:
    """One model's points in a plot."""

    name: str
    colour: int
    points: list[Point]
    style: str = "line"
    """`line`, `dots` or `crosses`."""


def _ticks(highest: float) -> list[float]:
    """Round steps from zero to at least `highest`."""
    highest = highest if highest > 0 else 1
    unit = 10.0 ** math.floor(math.log10(highest / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10, 20) if unit * factor * 5 >= highest)
    return [step * count for count in range(math.ceil(highest / step) + 1)]


def _thinned(points: list[Point]) -> list[Point]:
    """Keeps the highest of each stretch, so that a large run's plot is small and still shows its outliers."""
    size = math.ceil(len(points) / MAX_POINTS) or 1
    return [max(points[at : at + size], key=lambda point: point[::-1]) for at in range(0, len(points), size)]


def plot(title: str, x_label: str, y_label: str, series: list[Series]) -> str:
    points = [point for each in series for point in each.points]
    if not points:
        return ""
    x_ticks, y_ticks = _ticks(max(x for x, _ in points)), _ticks(max(y for _, y in points))

    def across(x: float) -> float:
        return round(LEFT + x / x_ticks[-1] * (WIDTH - LEFT - RIGHT), 1)

    def up(y: float) -> float:
        return round(HEIGHT - BOTTOM - y / y_ticks[-1] * (HEIGHT - BOTTOM - TOP), 1)

    shapes = [
        f'<path class="grid" d="M{LEFT} {up(y)}H{WIDTH - RIGHT}"/>'
        f'<text x="{LEFT - 8}" y="{up(y) + 4}" text-anchor="end">{y:,g}</text>'
        for y in y_ticks
    ]
    shapes += [f'<text x="{across(x)}" y="{HEIGHT - BOTTOM + 17}">{x:,g}</text>' for x in x_ticks]
    shapes.append(f'<text x="{(LEFT + WIDTH - RIGHT) / 2}" y="{HEIGHT - 6}">{x_label}</text>')
    shapes.append(f'<text transform="translate(12 {(HEIGHT - BOTTOM + TOP) / 2}) rotate(-90)">{y_label}</text>')
    for each in series:
        places = [f"{across(x)} {up(y)}" for x, y in _thinned(each.points)]
        if not places:
            continue
        path = {
            "line": "M" + "L".join(places) + "h0",
            "dots": "".join(f"M{place}h0" for place in places),
            "crosses": "".join(f"M{place}m-4 -4l8 8m0 -8l-8 8" for place in places),
        }[each.style]
        label = f"<title>{escape(each.name)}</title>"
        shapes.append(f'<path class="{each.style} c{each.colour % COLOURS}" d="{path}">{label}</path>')
    svg = f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{title}" text-anchor="middle">'
    return f"<figure><figcaption>{title}</figcaption>{svg}{''.join(shapes)}</svg></figure>"
