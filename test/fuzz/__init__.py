"""The fuzz targets, and what runs them under libFuzzer."""
