"""Write report.html into a folder of runs, with CSV, Markdown and LaTeX tables and PDF figures beside it."""

from pathlib import Path

from koopmanrl.core.errors import InputError
from koopmanrl.runs.cli import Parser
from koopmanrl.runs.display import table
from koopmanrl_utils.report.publishing import publish

PAGE = "report.html"
_MOST_PRINTED_ROWS = 30


def main(argv: list[str]) -> int:
    parser = Parser("report", __doc__)
    parser.add_positional("dir", "a sweep's folder, or any folder with runs somewhere below it")
    parser.add_argument("--output_dir", metavar="DIR", help="where to write instead")
    given = parser.read(argv)
    if "" in given.values():
        raise InputError("a folder's name is empty.")
    folder, output = Path(given["dir"]), Path(given["output_dir"] or given["dir"])

    from koopmanrl_utils.report.data_files import data_files
    from koopmanrl_utils.report.figures import draw_all
    from koopmanrl_utils.report.page import page
    from koopmanrl_utils.report.results import Results
    from koopmanrl_utils.report.runs import find_runs
    from koopmanrl_utils.report.tables import cost_table, effort_table, flat, latex, markdown, tally

    results = Results(find_runs(folder))
    figures, tables = draw_all(results), [cost_table(results), effort_table(results)]
    texts = data_files(results) | {"report_results.md": markdown(tables), "report_results.tex": latex(tables)}
    files = {figure.file: figure.pdf for figure in figures}
    texts[PAGE] = page(folder.resolve().name, results, figures, [name for name in (*texts, *files) if "/" not in name])
    publish(output, "report", files | {name: text.encode(errors="replace") for name, text in texts.items()})
    if 0 < len(results.variants) <= _MOST_PRINTED_ROWS:
        print(table(tables[0].header, [list(map(flat, row)) for row in tables[0].rows]), end="\n\n")
    print(f"{tally(results)}\nWrote {output / PAGE}, with its tables and figures beside it.")
    return 0
