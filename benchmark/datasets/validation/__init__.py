"""What can be wrong with a slide or a cohort."""
