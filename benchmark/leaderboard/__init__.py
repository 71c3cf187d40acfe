"""Static leaderboards, whose every score can be recomputed from the files beside them."""
