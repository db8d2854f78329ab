"""`jev-serve classify`. Finished rows are kept in a progress file, or in a backfill's parts."""
