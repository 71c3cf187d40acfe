"""A benchmark suite for whole-slide segmentation, built around the GNCAF paper."""
