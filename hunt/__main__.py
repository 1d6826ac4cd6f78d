"""python -m hunt"""

import itertools
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait

import click
import yaml
from threadpoolctl import threadpool_limits

from hunt.grammar import PRODUCTIONS, kind_of
from hunt.trials import CPU_LIMIT, EXACT, FAULTS, VERDICTS, Trial, trial


@click.command()
@click.option("--studies", type=click.IntRange(1), help="Stop after so many studies. [default: 100, without --minutes]")
@click.option("--minutes", type=click.FloatRange(0), help="Start no study after so long.")
@click.option("--seed", type=click.IntRange(0), default=0, help="That of the first study; the rest count up from it.")
@click.option("--jobs", type=click.IntRange(1), default=1, help="Processes to run at once.")
@click.option("--kind", "kinds", type=click.Choice(list(PRODUCTIONS)), multiple=True, help="Skip all other kinds.")
@click.option("--cpu-limit", default=CPU_LIMIT, show_default=True, help="Seconds for one fit.")
@click.option("--replay", type=click.IntRange(0), help="Run the study of this seed, and print it as YAML.")
def main(
    studies: int | None,
    minutes: float | None,
    seed: int,
    jobs: int,
    kinds: tuple[str, ...],
    cpu_limit: float,
    replay: int | None,
) -> None:
    """Hold bayesflow against random studies. The exit status is 1 if any is wrong, refused or crashes."""
    threadpool_limits(1)
    if replay is not None:
        result = trial(replay, cpu_limit)
        click.echo("\n".join(f"# {line}" for line in str(result).splitlines()))
        if truth := result.truth:
            margin = 2 * truth.error + EXACT
            click.echo(
                f"# expect models model={result.study.model} log_evidence is {truth.log_evidence:.7f} ± {margin:.1g}"
            )
        documents = [{"title": name, **written, "seed": replay} for name, written in result.spellings.items()]
        click.echo(yaml.safe_dump_all(documents, sort_keys=False, default_flow_style=None, width=120), nl=False)
        sys.exit(result.verdict in FAULTS)
    end = time.monotonic() + 60 * (float("inf") if minutes is None else minutes)
    seeds = (s for s in itertools.count(seed) if not kinds or kind_of(s) in kinds)
    in_time = itertools.takewhile(lambda _: time.monotonic() < end, seeds)
    counts, seconds = defaultdict[str, Counter[str]](Counter), defaultdict[str, float](float)
    errors: list[float] = []
    for result in _trials(itertools.islice(in_time, studies or (100 if minutes is None else None)), jobs, cpu_limit):
        for row in (result.study.kind, "all"):
            counts[row][result.verdict] += 1
            seconds[row] += result.seconds
        errors += result.sampling_errors
        if result.verdict not in ("right", "consistent"):
            click.echo(result)
    click.echo(f"\n{'kind':18}" + "".join(f"{column:>11}" for column in ("studies", *VERDICTS[::-1], "CPU s each")))
    for row in sorted(counts, key=lambda row: (row == "all", row)):
        cells = "".join(f"{count:11}" for count in (counts[row].total(), *(counts[row][v] for v in VERDICTS[::-1])))
        click.echo(f"{row:18}{cells}{seconds[row] / counts[row].total():11.2f}")
    if errors:
        covered = sum(abs(error) < 2 for error in errors) / len(errors)
        click.echo(f"\nOf {len(errors)} sampled evidences, {covered:.1%} are within two standard errors of the grid's.")
    sys.exit(any(counts["all"][fault] for fault in FAULTS))


def _trials(seeds: Iterator[int], jobs: int, cpu_limit: float) -> Iterator[Trial]:
    """Seeds are handed out one at a time, since there may be no end to them."""
    with ProcessPoolExecutor(jobs, initializer=threadpool_limits, initargs=(1,)) as pool:
        running: set[Future[Trial]] = set()
        while running := running | {
            pool.submit(trial, s, cpu_limit) for s in itertools.islice(seeds, jobs - len(running))
        }:
            done, running = wait(running, return_when=FIRST_COMPLETED)
            yield from (future.result() for future in done)


if __name__ == "__main__":
    main()
