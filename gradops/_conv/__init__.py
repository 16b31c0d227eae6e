"""The convolution, as functions, as a plan and as a prepared layer."""
