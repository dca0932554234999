"""Tables, files and charts, from stored results alone."""
