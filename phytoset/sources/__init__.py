"""Reading of annotated images in any format, as records and instances."""
