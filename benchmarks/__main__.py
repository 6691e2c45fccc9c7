"""Measure and print the speed tables of book/reference/benchmarks.md."""

import os
import platform
import warnings
from argparse import ArgumentParser
from pathlib import Path

from llvmlite.binding import get_host_cpu_name

from ctislib import FrameWarning
from ctislib.files import data_folder

from . import camera, features, networks, solvers
from .tables import format_table, replace_section

PAGE_PATH = Path(__file__).parents[1] / "book/reference/benchmarks.md"
TABLES = {
    "methods": solvers.generate_method_rows,
    "apples": solvers.generate_apples_rows,
    "forward": networks.generate_forward_pass_rows,
    "sequences": solvers.generate_sequence_rows,
    "sizes": solvers.generate_size_rows,
    "library": features.generate_library_rows,
    "commands": features.generate_command_rows,
    "startup": features.generate_startup_rows,
    "camera": lambda: [("What", "Measured"), *camera.generate_rows(data_folder())],
}
REAL_CAMERA_TABLES = ("apples", "camera")


def main() -> None:
    parser = ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("tables", nargs="*", choices=TABLES, help="the default is all of them")
    parser.add_argument("--save", action="store_true", help="also write each table into the page")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", FrameWarning)

    for name in arguments.tables or TABLES:
        print(f"\n## {name}\n")
        if name in REAL_CAMERA_TABLES and not (data_folder() / "camera").is_dir():
            print("The real camera's frames are missing: run ctislib fetch, or set CTISLIB_DATA.")
            continue
        lines = []
        for line in format_table(TABLES[name]()):
            print(line, flush=True)
            lines.append(line)
        if arguments.save:
            text = "\n".join([*lines, "", f"From `python -m benchmarks {name}`, on {describe_computer()}."])
            page = replace_section(PAGE_PATH.read_text(encoding="utf-8"), name, text)
            PAGE_PATH.write_text(page, encoding="utf-8")


def describe_computer() -> str:
    """Return the core count, the processor's microarchitecture, the operating system and Python's version."""
    return (
        f"{os.process_cpu_count()} {platform.machine()} cores ({get_host_cpu_name()}), "
        f"{platform.system()} and Python {platform.python_version()}"
    )


if __name__ == "__main__":
    main()
