"""The one loader: cards, discovery, splits, checks and the prepared store."""
