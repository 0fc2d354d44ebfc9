"""`compare`: several models and losses on the same folds."""
