"""The tables and the chart."""

from html import escape

from benchmarks.manual import DOCS, write_figures
from benchmarks.overhead.chart import STYLE
from benchmarks.quota.plan import PERSON_AND_BULK, STEADY, TWO_KEYS, Figure
from benchmarks.quota.subjects import SUBJECTS

Results = dict[str, list[Figure]]
"""By subject."""

SIMULATED = "simulated"
PANELS = [
    (PERSON_AND_BULK.title, "the person's requests served"),
    (TWO_KEYS.title, "the smaller share"),
    *((load.title, name) for load in (PERSON_AND_BULK, *STEADY) for name in ("quota used", "calls throttled")),
]
MARGIN, PANEL_WIDTH, LABEL_WIDTH, LONGEST_BAR, LINE = 20, 470, 145, 240, 21


def is_ours(subject: str) -> bool:
    return subject == SIMULATED or SUBJECTS[subject].program == "ours"


def misses(results: Results) -> list[str]:
    return [
        f"{subject}: {figure.load}, {figure.name}: {figure.text}, against {figure.target.text}"
        for subject, figures in results.items()
        for figure in figures
        if is_ours(subject) and not figure.is_met
    ]


def _cell(figure: Figure, *, is_judged: bool) -> str:
    if not figure.is_met and is_judged:
        return f"{figure.text} (missed)"
    return figure.text + " (met)" * is_judged


def _table(results: Results, subjects: list[str], has_targets: bool) -> list[str]:
    if not subjects:
        return []
    cells = {(subject, one.load, one.name): one for subject in subjects for one in results[subject]}
    rows = {(one.load, one.name): one.target.text for one in cells.values()}
    titles = [SUBJECTS[subject].title if subject in SUBJECTS else "On an injected clock" for subject in subjects]
    labels = ["Load", "Figure", "Target"] if has_targets else ["Load", "Figure"]
    lines = [f"| {' | '.join([*labels, *titles])} |", "|" + "---|" * len(labels) + "---:|" * len(subjects)]
    previous = ""
    for (load, name), target in rows.items():
        texts = [target] if has_targets else []
        for subject in subjects:
            figure = cells.get((subject, load, name))
            texts.append(_cell(figure, is_judged=has_targets and is_ours(subject)) if figure else "")
        lines.append(f"| {load * (load != previous)} | {name} | {' | '.join(texts)} |")
        previous = load
    return [*lines, ""]


def _single(results: Results) -> list[str]:
    return [name for name in results if name in SUBJECTS and SUBJECTS[name].is_single]


def render(results: Results, note: str, *, has_targets: bool = True) -> str:
    several = [name for name in results if name in SUBJECTS and not SUBJECTS[name].is_single]
    groups = (_single(results), several, [SIMULATED] * (SIMULATED in results))
    return "\n".join([*(line for group in groups for line in _table(results, group, has_targets)), note])


def _panel(results: Results, load: str, name: str) -> list[str]:
    title = f"{load}: {name}" + " (less is better)" * (name == "calls throttled")
    shapes = [f'<text class="strong" y="14">{escape(title, quote=False)}</text>']
    for line, subject in enumerate(_single(results), 1):
        figure = next(one for one in results[subject] if (one.load, one.name) == (load, name))
        y, ours, width = 18 + line * LINE, is_ours(subject), max(1.5, (figure.value or 0) * LONGEST_BAR)
        text = '<text class="strong"' if ours else "<text"
        place = f'x="{LABEL_WIDTH}" y="{y - 12}" width="{width:.1f}" height="14" rx="1.5"'
        shapes += [
            f'{text} y="{y}">{"oci-proxy " * ours}{SUBJECTS[subject].title}</text>',
            f'<rect class="{"ours" if ours else "peer"}" {place}/>',
            f'{text} x="{LABEL_WIDTH + width + 6:.1f}" y="{y}">{figure.text}</text>',
        ]
    return shapes


def draw(results: Results) -> str:
    panel_height = 40 + LINE * len(_single(results))
    width, height = 2 * (MARGIN + PANEL_WIDTH), 2 * MARGIN + panel_height * len(PANELS) // 2
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" viewBox="0 0 {width} {height}" role="img">',
            f"<title>How much of a hidden quota is used, and how fairly</title><style>{STYLE}</style>",
            f'<rect class="page" width="{width}" height="{height}" rx="8"/>',
            *(
                f'<g transform="translate({MARGIN + at % 2 * PANEL_WIDTH} {MARGIN + at // 2 * panel_height})">'
                f"{''.join(_panel(results, *panel))}</g>"
                for at, panel in enumerate(PANELS)
            ),
            "</svg>\n",
        ]
    )


def write_docs(tables: str, chart: str) -> None:
    picture = "![Quota used, calls throttled and fairness, beside LiteLLM and the release](quota.svg)"
    write_figures("quota.md", "quota", f"{picture}\n\n{tables}")
    (DOCS / "quota.svg").write_text(chart)
