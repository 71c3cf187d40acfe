"""One file for each way of writing a report. Users' names stay text in all of them."""
