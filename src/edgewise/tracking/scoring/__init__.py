"""HOTA, CLEAR and Identity, equal to TrackEval's."""
