"""Reviews of a model on labelled rows: scores, warnings and one HTML page."""
