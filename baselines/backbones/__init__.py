"""One file for each architecture, and the adapters for other libraries."""
