"""Finding a cohort's slides, labels, patients and split, before any slide is opened."""
