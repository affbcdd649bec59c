"""Linear models beside the specialists; the check shows each side's test loss."""

from benchmarks.contest import Case
from benchmarks.options import Options
from benchmarks.suites import linear_classes, linear_counts, linear_paths, linear_tables

PARTS = (
    linear_tables,
    linear_counts,
    linear_paths,
    linear_classes,
)


def cases(options: Options) -> list[Case]:
    return [] if options.on_gpu else [case for part in PARTS for case in part.cases(options)]
