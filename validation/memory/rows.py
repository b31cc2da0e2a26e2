"""The lines of memory.csv, each with the setup of its loop."""

import csv
from dataclasses import dataclass
from pathlib import Path

from loops.setups import Setup, options_of
from validation.memory.sources import SOURCES

VERDICT_METRICS = ("fits", "oom")

_OPTION_COLUMNS = ("task", "optimizer", "checkpointing", "attention")
# Extras that hold a result. They are dropped, so that no loop can see its answer.
_RESULTS = ("reported", "alloc_after", "peak_after", "between_steps", "reserved at", "fail", "context_mib")


@dataclass(frozen=True)
class Row:
    id: str
    source: str
    grade: str
    metric: str
    value_bytes: float | None
    url: str
    setup: Setup  # rows that differ only in what was read off share one

    @property
    def is_of_whole_device(self) -> bool:
        """Whether `validation.memory.device` scores it."""
        return self.metric == "nvidia_smi" and self.grade != "loose"

    @property
    def label(self) -> str:
        setup = self.setup
        size = setup.seq_len or setup.image_size
        return f"{setup.model.rpartition('/')[2]} {setup.batch}×{size} {setup.option('attention')}".strip()


def read(path: Path) -> list[Row]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        return [_row(cells) for cells in csv.DictReader(file)]


def _row(cells: dict[str, str]) -> Row:
    extras = dict(item.partition("=")[::2] for item in cells["extra"].split(";") if not item.startswith(_RESULTS))
    source = SOURCES.get(cells["source"])
    setup = Setup(
        loop=source.loop if source else "",
        model=cells["model"],
        batch=int(cells["batch"]),
        precision=cells["precision"].replace("_", "-"),
        seq_len=int(cells["seq_len"] or 0),
        image_size=cells["image_size"],
        gpu=source.gpu if source else "",
        options=options_of(**extras | {name: cells[name] for name in _OPTION_COLUMNS}),
    )
    value_bytes = float(cells["value_mib"]) * 2**20 if cells["value_mib"] else None
    url = cells["source_url"]
    return Row(cells["id"], cells["source"], cells["rebuildable"], cells["metric"], value_bytes, url, setup)
