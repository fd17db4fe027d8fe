"""Puts a benchmark's figures into the manual."""

from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def write_figures(page: str, name: str, figures: str) -> None:
    """Replaces what stands between the page's two comments of that name."""
    begin, end = f"<!-- {name} figures -->", f"<!-- end of {name} figures -->"
    before, rest = (DOCS / page).read_text().split(begin)
    _, after = rest.split(end)
    (DOCS / page).write_text(f"{before}{begin}\n{figures.strip()}\n{end}{after}")
