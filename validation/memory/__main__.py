"""Rebuilds the measurements in REFERENCE/memory/memory.csv and writes the tables of the manual and the README here."""

import argparse
from pathlib import Path

from loops.runner import DEFAULT_CACHE, ROOT
from validation.memory import reports, rows, score, selection, tables
from validation.memory.answers import OURS, TOOLS, Answers
from validation.memory.score import Scored
from validation.memory.sources import OLD_PYTHON

# One for each kind of loop: no optimizer, per-step batches with an evaluation, and adapters with checkpointing.
_CHECKED_WITH_FIT = ("hf_sdpa_bert-004", "pepr-181", "canifinetune-023")


def fit_against_run(answers: Answers, scored: list[Scored]) -> str:
    lines = []
    for item in scored:
        if item.row.id in _CHECKED_WITH_FIT:
            result = answers.fit_of_loop(item.row)
            figures = [
                (item.answer[f"{kind}_bytes"], result[f"peak_{kind}_bytes"]) for kind in ("allocated", "reserved")
            ]
            lines.append([item.row.id, *(f"{count:,}" for pair in figures for count in pair)])
    return tables.markdown(["row", "allocated bytes, `run`", "`fit`", "reserved bytes, `run`", "`fit`"], lines)


def build_tables(every_row: list[rows.Row], answers: Answers, sampled: bool) -> dict[str, str]:
    reasons = selection.left_out(every_row, sampled)
    rebuilt = [row for row in every_row if row not in reasons]
    scored, sample = answers.scored(OURS, rebuilt), score.peer_sample(rebuilt)
    by_tool = {tool: answers.scored(tool, sample) for tool in TOOLS}
    return {
        "headline": tables.headline(scored),
        "targets": tables.targets(scored),
        "misses": tables.misses(scored),
        "verdicts": tables.verdicts(scored),
        "peers": tables.peers(by_tool),
        "unvalidated": tables.unvalidated(scored),
        "reports": tables.markdown(["question", "reported", "traincast"], reports.compare(answers.fit)),
        "setups": tables.setups([row for row in every_row if row not in reasons or row.is_of_whole_device]),
        "fit": fit_against_run(answers, scored),
        "excluded": tables.excluded(reasons, len(every_row)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m validation.memory", description=__doc__)
    parser.add_argument("reference", type=Path, help="the folder that holds memory/memory.csv")
    parser.add_argument("--old-python", type=Path, default=OLD_PYTHON, help="a Python with torch 2.4 and torchvision")
    parser.add_argument("--cache", type=Path, default=DEFAULT_CACHE, help="where runs are kept, to be used again")
    parser.add_argument("--all", action="store_true", help="rebuild every row of the slow sources, not a sample")
    parser.add_argument("--page", type=Path, default=ROOT / "docs" / "accuracy.md")
    parser.add_argument("--details", type=Path, default=Path(__file__).with_name("README.md"))
    arguments = parser.parse_args()
    measurements = arguments.reference / "memory" / "memory.csv"
    for path in (measurements, arguments.old_python, arguments.page, arguments.details):
        if not path.is_file():
            parser.error(f"there is no file {path}")
    try:
        every_row = rows.read(measurements)
    except (KeyError, TypeError, ValueError) as error:
        parser.error(f"{measurements} is not the reference table as published: {error!r}")
    answers = Answers(str(arguments.old_python.absolute()), arguments.cache)
    built = build_tables(every_row, answers, sampled=not arguments.all)
    print(built["headline"], built["targets"], built["verdicts"], sep="\n\n")
    tables.write(built, arguments.page, arguments.details)


if __name__ == "__main__":
    main()
