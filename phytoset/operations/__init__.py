"""Running a project over time: rebuilds, their guards, and the upkeep of the store."""
