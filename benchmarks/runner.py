"""Runs the chosen rows of the chosen suites, and reports as it goes."""

import argparse
import importlib
import json
import sys
import time
import traceback
from dataclasses import asdict, dataclass, field
from fnmatch import fnmatchcase
from statistics import geometric_mean

from benchmarks import machine, report
from benchmarks.contest import Case, Contest, Figure, Result, judge
from benchmarks.options import Options

LONG_SECONDS = 0.01


@dataclass
class SuiteRecord:
    results: list[Result] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


def summarize(group: str, results: list[Result]) -> list[Figure]:
    """Only jobs that people wait for count. Shorter ones lose their target."""
    ratios = []
    for result in results:
        if result.seconds[result.against] >= LONG_SECONDS:
            ratios.append(result.ratio)
        else:
            result.target = None
    if not ratios:
        return []
    mean, slower = geometric_mean(ratios), sum(ratio < 1 for ratio in ratios)
    counted = f"the {len(ratios)} that take the fastest peer {LONG_SECONDS * 1e3:g} ms or more"
    return [
        Figure(f"{group}: geometric mean of {counted}", mean, "×", "3×", mean >= 3),
        Figure(f"{group}: slower than a peer", slower, "draws", "0", slower == 0),
    ]


def run_suite(cases: list[Case], options: Options) -> SuiteRecord:
    """A case that fails is recorded, and does not cost the others their run."""
    record = SuiteRecord()
    groups: dict[str, list[Result]] = {}
    for case in cases:
        start = time.perf_counter()
        try:
            built = case.build()
            if isinstance(built, Contest):
                results = judge(case.name, built, options)
                record.results += results
                record.failures += [f"{r.name}: results differ" for r in results if not r.agreed]
                if case.group and results:
                    groups.setdefault(case.group, []).append(results[0])
            else:
                record.figures += built
            del built
        except Exception as error:
            traceback.print_exc()
            record.failures.append(f"{case.name}: {error!r}")
        print(f"[{time.perf_counter() - start:5.1f} s] {case.name}", file=sys.stderr)

    if groups:
        record.results.sort(key=lambda result: result.ratio)
    for group, results in sorted(groups.items()):
        record.figures += summarize(group, results)
    return record


def run(arguments: argparse.Namespace) -> int:
    options = Options(
        device=arguments.device,
        quick=arguments.quick,
        without=tuple(arguments.without),
        seed=arguments.seed,
        cases=arguments.cases,
        work=arguments.work,
    )
    suites = {
        name: importlib.import_module(f"benchmarks.suites.{name}") for name in arguments.suites
    }
    chosen = {
        name: [
            case
            for case in suite.cases(options)
            if any(fnmatchcase(case.name, pattern) for pattern in arguments.rows)
        ]
        for name, suite in suites.items()
    }
    chosen = {name: cases for name, cases in chosen.items() if cases}
    if not chosen:
        sys.exit(f"no row matches {' '.join(arguments.rows)}; --list alone names them")
    if arguments.list:
        print("\n".join(f"{name}: {case.name}" for name in chosen for case in chosen[name]))
        return 0

    document = {"machine": machine.describe(options), "options": asdict(options), "suites": {}}
    print(report.heading(document["machine"], options.quick), flush=True)
    failed = False
    for name, cases in chosen.items():
        record = run_suite(cases, options)
        if hasattr(suites[name], "summarize"):
            record.figures += suites[name].summarize(record.results)
        title = suites[name].__doc__.splitlines()[0]
        print(report.section(name, title, record.results, record.figures, record.failures))
        sys.stdout.flush()
        failed |= bool(record.failures)
        document["suites"][name] = asdict(record)
        if arguments.json:
            arguments.json.parent.mkdir(parents=True, exist_ok=True)
            arguments.json.write_text(json.dumps(document, indent=1) + "\n")
        if arguments.chart and name == "training" and record.results:
            from benchmarks.chart import draw

            draw(document, arguments.chart)
    return int(failed)
