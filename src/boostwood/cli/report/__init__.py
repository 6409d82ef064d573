"""The HTML report: its row samples, tables, charts and template."""
