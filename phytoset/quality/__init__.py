"""Image measures, quality rules and duplicate detection."""
