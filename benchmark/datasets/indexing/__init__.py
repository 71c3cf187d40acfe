"""One cached pass over each slide: its resolution, patch grid and label totals."""
