"""Resizing and average pooling, which the engine runs as one resampler."""
