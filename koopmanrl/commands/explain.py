"""Print what a tensor, a run or a fit has learnt: its dynamics, their eigenvalues, its control law and its value."""

from koopmanrl.commands.explain_settings import ExplainSettings
from koopmanrl.runs.cli import Parser, settings_from


def main(argv: list[str]) -> None:
    parser = Parser("explain", __doc__)
    parser.add_positional(
        "dir", "the folder of a run, of generate_tensor or of fit; or a saved tensor, model or policy"
    )
    parser.add_settings(ExplainSettings)
    given = parser.read(argv)
    place = given.pop("dir")
    settings = settings_from(ExplainSettings, given)

    from koopmanrl.commands.explanation import explanation
    from koopmanrl.core.threads import threads

    with threads(1):
        for index, section in enumerate(explanation(place, settings)):
            print(f"\n{section}" if index else section)
