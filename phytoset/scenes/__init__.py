"""Generated scenes, the only training data of the pretrained counter. Lengths are in pixels."""
