"""One self-contained HTML page of tables and charts, which opens offline. Every name and cell is shown as text."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any

import jinja2
from plotly.offline import get_plotlyjs

from edgewise.storage import PathLike, replacing


@dataclass(frozen=True)
class Section:
    title: str
    note: str = ""
    chart: dict[str, Any] | None = None
    """From `edgewise.report.charts`."""
    header: Sequence[str] = ()
    rows: Sequence[Sequence[object]] = field(default_factory=list)


def write_page(path: PathLike, title: str, sections: Sequence[Section]) -> None:
    template = jinja2.Template((files("edgewise.report") / "page.html").read_text("utf-8"), autoescape=True)

    with replacing(path) as draft:
        draft.write_text(template.render(title=title, sections=sections, plotly=get_plotlyjs()), "utf-8", "replace")
