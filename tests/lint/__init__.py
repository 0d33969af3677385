"""Checks of the sources that no usual linter makes."""
