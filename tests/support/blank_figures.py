"""Figures take most of a report's time, so tests that do not look at them get blank ones.

Run as a program, this is the command line with blank figures.
"""

from PIL import Image


def save_blanks(_, drawings):
    for *_, stem in drawings:
        stem.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8)).save(f"{stem}.png", dpi=(300, 300))


if __name__ == "__main__":
    from benchmark.cli import main
    from benchmark.reporting import report

    report.side_by_side = save_blanks
    main()
