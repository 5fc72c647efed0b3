"""Scorers of speech, their metrics, and the choice among candidates."""
