"""Synthetic cohorts, written as real slide and label files in the layouts of real cohorts."""
