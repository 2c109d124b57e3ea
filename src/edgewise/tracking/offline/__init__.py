"""Tracking with the whole video at hand: look ahead, join across long gaps, then polish each track."""
