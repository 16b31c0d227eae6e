"""What every family shares: it reads arguments and arrays, and runs an operator."""
