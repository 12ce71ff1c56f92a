"""Reading input and publishing output."""
