"""Label files of every format, as one thing: a class for any point of a slide."""
