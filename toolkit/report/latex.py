"""A report's table as LaTeX, with booktabs as the only package needed."""

from .tables import Cell, ReportTable

_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    # In braces, so that none is read as an argument of the \\ before it, or as half of a ligature.
    | {character: "{" + character + "}" for character in "[]*-`'"}
    | dict.fromkeys(map(chr, [*range(32), 127]), " ")
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        "ρ": r"$\rho$",
        "−": "$-$",
    }
)


def escape(text: str) -> str:
    return text.translate(_ESCAPES)


def _cell(cell: Cell) -> str:
    command = {"best": r"\textbf", "published": r"\textit"}.get(cell.style)
    return f"{command}{{{escape(cell.text)}}}" if command else escape(cell.text)


def as_latex(table: ReportTable) -> str:
    def line(cells: list[str]) -> str:
        return " & ".join(cells) + r" \\"

    body = []
    for row in table.rows:
        body.append(line([_cell(cell) for cell in row]))
        if any(cell.note for cell in row):
            body.append(line([rf"{{\scriptsize {escape(cell.note)}}}" for cell in row]))
    lines = [
        r"\begin{table*}",
        r"\centering\small",
        rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}",
        r"\toprule",
        line([escape(name) for name in table.header]),
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}",
        rf"\caption{{{escape(table.title.partition('. ')[2])}. {escape(table.caption)}}}",
        rf"\label{{tab:{table.file_name}}}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"
