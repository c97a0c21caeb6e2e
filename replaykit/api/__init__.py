"""Each command as a Python call. The command line only parses arguments for these."""
