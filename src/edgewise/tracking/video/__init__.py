"""Decoding, detection, appearance and camera motion from pictures. Needs the `video` extra."""
