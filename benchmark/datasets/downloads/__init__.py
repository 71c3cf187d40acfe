"""Getting a public cohort from its providers."""
