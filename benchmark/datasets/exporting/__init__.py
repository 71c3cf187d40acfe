"""A cohort as tiles of images and masks, for programs that cannot read slides."""
