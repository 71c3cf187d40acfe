import sys
from pathlib import Path

from benchmark.cli import main

if __name__ == "__main__":
    # `python -m` puts the current folder first, where a baselines.py would hide our package.
    if sys.path[0] == str(Path.cwd()) != str(Path(__file__).parents[1]):
        sys.path.append(sys.path.pop(0))
    main()
