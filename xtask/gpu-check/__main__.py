"""Holds stallscope against a real GPU. It needs root, an idle GPU 0, and PyTorch with CUDA.

Each part takes under 8 minutes. It adds rows to table.txt in the results' folder, and
leaves its raw samples and recordings there in PART.tar.gz.
"""

import argparse
import os
import sys
from pathlib import Path

from parts import PARTS
from session import Session


def main() -> int:
    parser = argparse.ArgumentParser(prog="gpu-check", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"{', '.join(PARTS)} (default: all)")
    parser.add_argument("--out", type=Path, default=Path("gpu-check-results"))
    parser.add_argument(
        "--seconds", type=float, default=8, help="the length of each measurement"
    )
    parser.add_argument(
        "--programs",
        type=Path,
        default=Path(__file__).parent,
        help="the folder with stallscope and slow-fs",
    )
    options = parser.parse_args()
    if unknown := [name for name in options.parts if name not in PARTS]:
        parser.error(f"no such part: {unknown[0]}. Choose from {', '.join(PARTS)}")
    if os.geteuid() != 0:
        parser.error("it needs root: run it with sudo")
    problems = 0
    for name in options.parts or PARTS:
        with Session(name, options.out, options.programs, options.seconds) as session:
            with session.attempt(name):
                PARTS[name](session)
            problems += session.problems
    print(f"{problems} rows are not ok. The results are in {options.out}.")
    return 1 if problems else 0


sys.exit(main())
