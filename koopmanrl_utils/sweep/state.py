"""How far a run has got, read from its folder. An error that left no summary is noted in a file beside it."""

from pathlib import Path

from koopmanrl.core.errors import InputError
from koopmanrl.core.files import make_folder, read_text, write_text
from koopmanrl.runs.folder import COMPLETE, CONFIG, stored_summary
from koopmanrl_utils.sweep.job import Result


def error_file(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.error.txt")


def state_of(folder: Path) -> tuple[str, str]:
    """finished, diverged, failed, unfinished or missing, and the reason if there is one."""
    try:
        if summary := stored_summary(folder):
            return ("finished", "") if summary["status"] in COMPLETE else ("diverged", str(summary.get("failure")))
    except InputError as error:
        return "failed", str(error)
    if error_file(folder).is_file():
        return "failed", read_text(error_file(folder)).partition("\n")[0]
    return "unfinished" if (folder / CONFIG).exists() else "missing", ""


def note_result(folder: Path, result: Result) -> None:
    if result.status in ("finished", "diverged"):
        error_file(folder).unlink(missing_ok=True)
    else:
        make_folder(folder.parent)
        text = f"{' '.join(result.message.split())}\n{result.details}"
        write_text(error_file(folder), text.encode(errors="replace").decode())
