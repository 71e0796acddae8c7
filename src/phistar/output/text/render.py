"""Sections as terminal text, HTML, LaTeX and ECSV. Whatever is not a `Number` stays text in each."""

import html
import io
import re
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

from phistar.output.text.sections import Cell, Number, Section, printable, text_of

WIDTH = 100  # characters in a line of a sentence in a terminal
LATEX_ROWS = 38  # rows of a table that fit on a page

HEADINGS = {
    "n_params": "k",
    "log_likelihood": "ln L",
    "aic": "AIC",
    "aic_eep": "AIC_EEP",
    "delta_aic": "Delta AIC",
    "bic": "BIC",
    "p_value": "p",
    "bootstrap_error": "bootstrap",
    "jackknife_error": "jackknife",
    "profile": "68% profile",
    "interval": "68% interval",
    "r_hat": "R-hat",
    "ess_bulk": "bulk ESS",
    "pareto_k": "Pareto k",
    "vmax": "1/Vmax",
    "c_minus": "C-minus",
    "threshold": "95th percentile",
    "mag_bright": "M from",
    "mag_faint": "M to",
    "mag": "M",
}
# The symbols of parameters and columns in TeX's mathematics, for LaTeX tables and for figures.
SYMBOLS = {
    "alpha": r"\alpha",
    "alpha_1": r"\alpha_1",
    "alpha_2": r"\alpha_2",
    "beta": r"\beta",
    "sigma": r"\sigma",
    "sigma_v": r"\sigma_v",
    "mu": r"\mu",
    "m_star": "M^*",
    "phi": r"\phi",
    "phi_star": r"\phi^*",
    "ln_phi": r"\ln\phi",
    "log10_ratio": r"\log_{10}\mathrm{ratio}",
    "n_params": "k",
    "log_likelihood": r"\ln L",
    "delta_aic": r"\Delta\mathrm{AIC}",
    "aic_eep": r"\mathrm{AIC_{EEP}}",
    "p_value": "p",
    "r_hat": r"\hat{R}",
    "vmax": r"1/V_\mathrm{max}",
    "c_minus": "C^-",
    "mag": "M",
    "mag_bright": r"M_\mathrm{bright}",
    "mag_faint": r"M_\mathrm{faint}",
}
_POWER_OF_TEN = re.compile(r"e\+?(-?)0?(\d+)")
_POWER = re.compile(r"\^(-?\d+)")
_SUFFIXES = ["", "_error", "_low", "_high", "_upper_limit"]  # in the order of an ECSV file's columns


def _shortened(rows: list[list[str]], most: int | None, gap: list[str]) -> list[list[str]]:
    return rows if most is None or len(rows) <= most else [*rows[: most // 2], gap, *rows[-most // 2 :]]


def _body(section: Section, write: Callable[[Cell, str], str]) -> list[list[str]]:
    """Turn each cell into text with `write(cell, column)`. A model is named only on the first of its rows."""
    columns = section.columns
    rows = [[row.get(name, "") for name in columns] for row in section.rows]
    if columns[0] == "model":
        rows = [["", *row[1:]] if k and row[0] == rows[k - 1][0] else row for k, row in enumerate(rows)]
    return [list(map(write, row, columns)) for row in rows]


def to_text(sections: Sequence[Section], most: int | None = None) -> str:
    """Write sections as plain text. A table of more than `most` rows loses its middle."""
    blocks = []
    for section in sections:
        table = [f"  {line}".rstrip() for line in _text_table(section, most)]
        notes = [_wrapped(printable(note), "  ", "    ") for note in section.notes]
        blocks.append("\n".join([printable(section.title), *table, *notes]))
    return "\n\n".join(blocks)


def _wrapped(text: str, indent: str, hanging: str) -> str:
    wrapper = textwrap.TextWrapper(WIDTH, indent, hanging, break_on_hyphens=False, break_long_words=False)
    return wrapper.fill(text)


def _text_table(section: Section, most: int | None) -> list[str]:
    if not section.rows:
        return []
    names = section.columns
    rows = _shortened(_body(section, lambda cell, _: printable(text_of(cell))), most, ["..."] * len(names))
    if not section.headed:
        width = max(len(row[0]) for row in rows)
        return [_wrapped(row[1], f"{row[0]:{width}}  ", " " * (width + 4)) for row in rows]
    head = [[printable(HEADINGS.get(name, name)) for name in names]]
    if section.units.keys() & set(names):
        head.append([section.units.get(name, "") for name in names])
    columns = []
    for name, top, cells in zip(names, zip(*head, strict=True), zip(*rows, strict=True), strict=True):
        lines = [*top, *(_align_errors(cells) if section.numeric(name) else cells)]
        width = max(map(len, lines))
        columns.append([line.rjust(width) if section.numeric(name) else line.ljust(width) for line in lines])
    return ["  ".join(row) for row in zip(*columns, strict=True)]


def _align_errors(cells: Sequence[str]) -> list[str]:
    """Pad so that right-aligned values end, and their errors start, in one column."""
    parts = [cell.partition(" +- ") for cell in cells]
    width = max(len(sign + error) for _, sign, error in parts)
    return [value if "<" in value else value + (sign + error).ljust(width) for value, sign, error in parts]


def _html_cell(cell: Cell, column: str = "") -> str:
    text = html.escape(printable(text_of(cell)))
    if column == "unit":
        return _POWER.sub(r"<sup>\1</sup>", text).replace("-", "&minus;")
    if not isinstance(cell, Number):
        return text
    text = _POWER_OF_TEN.sub(r" &times; 10<sup>\1\2</sup>", text)
    return text.replace("+-", "&plusmn;").replace("-", "&minus;").replace("inf", "&infin;")


def html_table(section: Section, most: int | None = None) -> str:
    if not section.rows:
        return ""
    names = section.columns
    styles = ["right;white-space:nowrap" if section.numeric(name) else "left" for name in names]

    def line(tag: str, cells: Sequence[str]) -> str:
        pairs = zip(styles, cells, strict=True)
        tagged = "".join(f'<{tag} style="text-align:{style}">{cell}</{tag}>' for style, cell in pairs)
        return f"<tr>{tagged}</tr>"

    def heading(name: str) -> str:
        unit = _html_cell(section.units.get(name, ""), "unit")
        return _html_cell(HEADINGS.get(name, name)) + (f"<br><small>{unit}</small>" if unit else "")

    head = f"<thead>{line('th', list(map(heading, names)))}</thead>" if section.headed else ""
    rows = _shortened(_body(section, _html_cell), most, ["&#8942;"] * len(names))
    body = "\n".join(line("td", row) for row in rows)
    return f"<table>{head}<tbody>\n{body}\n</tbody></table>"


def to_html(sections: Sequence[Section], most: int | None = None) -> str:
    """Write sections as a fragment of HTML for a notebook, whose MathJax is told to leave it alone."""
    parts = []
    for section in sections:
        parts += [f"<h4>{_html_cell(section.title)}</h4>", html_table(section, most)]
        parts += [f"<p>{_html_cell(note)}</p>" for note in section.notes]
    body = "\n".join(filter(None, parts))
    return f'<div class="phistar tex2jax_ignore mathjax_ignore">\n{body}\n</div>'


_TEX = {character: f"\\{character}" for character in "#$%&_{}"}
_TEX |= {character: f"{{{character}}}" for character in "[]*`"}  # they mean something after \\, ! or ?
_TEX |= {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
}


def _tex_cell(cell: Cell, column: str = "") -> str:
    if column == "unit":
        parts = _POWER.split(text_of(cell))  # text and exponents in turn
        return "".join(f"$^{{{part}}}$" if k % 2 else _tex_cell(part) for k, part in enumerate(parts))
    if not isinstance(cell, Number):
        if column == "parameter" and cell in SYMBOLS:
            return f"${SYMBOLS[cell]}$"
        return re.sub("-(?=-)", "-{}", printable(cell).translate(str.maketrans(_TEX)))
    text = _POWER_OF_TEN.sub(r" \\times 10^{\1\2}", cell.text).replace("+-", r"\pm").replace("inf", r"\infty")
    return "$" + text.replace(" to ", r" \mathrel{\mathrm{to}} ") + "$" if text else ""


def to_latex(section: Section, remarks: Sequence[str] = ()) -> str:
    """Write a table as floats of at most a page each, which need no package. `remarks` end the caption."""
    names, rows = section.columns, _body(section, _tex_cell)
    head = [[_tex_cell(name if name in SYMBOLS else HEADINGS.get(name, name), "parameter") for name in names]]
    if section.units.keys() & set(names):
        head.append([_tex_cell(section.units.get(name, ""), "unit") for name in names])
    layout = "".join("r" if section.numeric(name) else "l" for name in names)

    def lines(table: list[list[str]]) -> list[str]:
        return [*(" & ".join(row) + r" \\" for row in table), r"\hline"]

    floats = []
    for start in range(0, len(rows), LATEX_ROWS):
        caption = ["(Continued.)"] if start else [*section.notes, *remarks]
        floats += [
            r"\begin{table*}",
            r"\centering\small\renewcommand{\arraystretch}{1.1}",
            rf"\caption{{{' '.join(map(_tex_cell, [f'{section.title}.', *caption]))}}}",
            r"\begin{tabular}{" + (layout if section.headed else r"lp{0.65\linewidth}") + "}",
            r"\hline\hline",
            *(lines(head) if section.headed else []),
            *lines(rows[start : start + LATEX_ROWS]),
            r"\end{tabular}",
            r"\end{table*}",
        ]
        if start // LATEX_ROWS % 10 == 9:  # LaTeX can hold back only so many floats
            floats.append(r"\clearpage")
    return "\n".join(floats) + "\n"


def to_ecsv(section: Section, meta: dict[str, Any]) -> str:
    """Write a table's unrounded numbers, with a column for each error, interval end and upper limit."""
    from astropy.table import Column, Table

    notes = list(map(printable, section.notes))
    table = Table(meta={"title": printable(section.title), **meta, "notes": notes})
    for name in section.columns:
        cells = [row.get(name, "") for row in section.rows]
        if not section.numeric(name):
            table[name] = [printable(cell) for cell in cells]
            continue
        values = [cell.values if isinstance(cell, Number) else {} for cell in cells]
        unit = section.units.get(name)
        # To astropy, h is an hour.
        about = {"description": f"in {unit}"} if unit and "h" in unit else {"unit": unit}
        for suffix in sorted({suffix for each in values for suffix in each}, key=_SUFFIXES.index):
            numbers = [each.get(suffix, float("nan")) for each in values]
            table[printable(name) + suffix] = Column(numbers, **about)
    with io.StringIO() as text:
        table.write(text, format="ascii.ecsv")
        return text.getvalue()
