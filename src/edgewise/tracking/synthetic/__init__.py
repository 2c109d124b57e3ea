"""Generated motion, and a simulated detector to see it through."""
