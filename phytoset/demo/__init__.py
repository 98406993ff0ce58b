"""An example project made of generated images."""
