"""Readers that convert CSV, Parquet and spreadsheet files to typed columns."""
