"""Races dalle_hpc against eager PyTorch on one GPU, and then against compiled PyTorch until the deadline.

acceptance/parts/50-race.sh runs it. Being slower is no failure, but an error on either side is.
"""

import argparse
import json
import os
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from gpu_race import ours, theirs, works
from gpu_race.vqgan import Vqgan

# For the part to end in, after the compiler is cut off.
SECONDS_TO_END = 4


class Race:
    def __init__(self, options: argparse.Namespace) -> None:
        self.results: Path = options.results
        self.program = ours.Program(options.run, options.pictures, theirs.PRECISION)
        self.own_rates: dict[works.Work, float] = {}

    def record(self, **result: object) -> None:
        with self.results.open("a") as file:
            file.write(json.dumps(result) + "\n")

    @contextmanager
    def attempt(self, name: str, optional: bool = False) -> Iterator[None]:
        print(f"-- {name}, at {time.strftime('%T')}")
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0][:300]}"
            if optional or isinstance(error, torch.cuda.OutOfMemoryError):
                self.record(figure=name, value=f"not measured: {cause}")
            else:
                self.record(failure=f"{name}: {cause}")

    def measure_ours(self, work: works.Work, output: Path) -> ours.Result:
        if isinstance(work, works.Encoding):
            checkpoint = output.with_suffix(".ckpt")
            Vqgan(work).save(checkpoint)
            return self.program.encode(work, checkpoint)
        if isinstance(work, works.Sampling):
            return self.program.sample(work, output)
        assert isinstance(work, works.DalleTraining | works.ClipTraining)
        surplus = abs(self.program.count_parameters(work) - theirs.count_parameters(work))
        self.record(check=f"{work.name}: parameters that only one side has", found=surplus, at_most=0)
        return self.program.train(work, output)

    def run_ours(self, work: works.Work, output: Path) -> None:
        name = f"{work.name}: ours"
        with self.attempt(name):
            result = self.measure_ours(work, output)
            self.own_rates[work] = result.rate
            self.record(figure=name, value=result.rate, unit="samples/s", note=result.note)

    def run_theirs(self, work: works.Work, compiled: bool) -> None:
        name = f"{work.name}: {'compiled' if compiled else 'eager'} PyTorch"
        with self.attempt(name, optional=compiled):
            rate = theirs.measure(work, compiled)
            own = self.own_rates.get(work)
            note = f"ours has {own / rate:.2f} times this speed" if own else ""
            self.record(figure=name, value=rate, unit="samples/s", note=note)
        theirs.release(compiled)

    def give_up_compiling(self) -> None:
        self.record(figure="compiled PyTorch", value="no time for the rest; see --only and --seconds")
        os._exit(0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run", type=Path, required=True, help="the archive's run")
    parser.add_argument("--pictures", type=Path, required=True)
    parser.add_argument("--results", type=Path, required=True, help="gets a line of JSON for each")
    parser.add_argument("--sizes", choices=["real", "toy"], required=True)
    parser.add_argument("--deadline", type=float, required=True, help="in seconds since 1970")
    options = parser.parse_args()
    race = Race(options)
    if options.sizes == "real" and not theirs.ON_GPU:
        return race.record(skipped=f"PyTorch {torch.__version__} sees no GPU")
    race.record(figure="PyTorch", value=f"{torch.__version__}, in {theirs.PRECISION} on {theirs.DEVICE}")

    fitting = []
    for number, work in enumerate(works.real() if options.sizes == "real" else works.toy()):
        if work.gib > theirs.memory_gib():
            race.record(figure=work.name, value=f"not raced: it needs {work.gib} GiB")
            continue
        fitting.append(work)
        race.run_ours(work, Path(f"work-{number}"))
    # PyTorch opens the GPU only now, since some machines let one process at a time have it.
    for work in fitting:
        race.run_theirs(work, compiled=False)

    timer = threading.Timer(options.deadline - time.time() - SECONDS_TO_END, race.give_up_compiling)
    timer.start()
    try:
        for work in fitting:
            race.run_theirs(work, compiled=True)
    finally:
        timer.cancel()


if __name__ == "__main__":
    main()
