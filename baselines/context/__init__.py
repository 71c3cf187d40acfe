"""Ways to give a backbone the context of a patch: one file for each method."""
