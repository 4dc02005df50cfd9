"""Download or export the real models on which the figures are measured, each with a realistic input.

    python benchmarks/models.py FOLDER [NAME ...]
    python benchmarks/models.py --list

Without names it builds all: 17 in FOLDER and 7 in FOLDER/extra, 1.7 GB in all. A model that is already there is kept.
The published ones need benchmarks/requirements.txt, and the rest benchmarks/requirements-export.txt, which has PyTorch.
Each model's meta.json gives its source and licence. They belong to their authors: keep FOLDER out of the repository.
"""

import argparse
import sys
from pathlib import Path

from real_models.zoo import CATALOG, Zoo


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("names", nargs="*")
    parser.add_argument("--list", action="store_true", help="describe the models, and build none")
    args = parser.parse_args()
    if args.list:
        for name, entry in CATALOG.items():
            print(f"{entry.folder(name)!s:25} {entry.module:10} {entry.description}")
        return 0
    if args.folder is None:
        parser.error("give a FOLDER, or --list")
    if unknown := [name for name in args.names if name not in CATALOG]:
        parser.error(f"no such model: {', '.join(unknown)}; see --list")
    zoo, failed = Zoo(args.folder), []
    for name in args.names or CATALOG:
        try:
            print(zoo.case(name), flush=True)
        except ModuleNotFoundError as error:
            print(f"{name}: needs {error.name}; install benchmarks/requirements-export.txt", file=sys.stderr)
            failed.append(name)
        except Exception as error:  # One download that fails must not cost the other models.
            print(f"{name}: {type(error).__name__}: {error}", file=sys.stderr)
            failed.append(name)
    if failed:
        print(f"not built: {' '.join(failed)}", file=sys.stderr)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
