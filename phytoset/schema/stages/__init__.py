"""The columns that each stage introduces, and the tables that it publishes."""
