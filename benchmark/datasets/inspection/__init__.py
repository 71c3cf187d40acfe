"""What `check` and `inspect` show."""
