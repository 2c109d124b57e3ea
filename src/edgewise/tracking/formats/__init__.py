"""Readers and writers of detections, tracks and ground truth."""
