"""libFuzzer targets, one for each parser."""
