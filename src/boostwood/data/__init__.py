"""Reading user input: the schema of a table, its encoding as floats, targets and folds."""
