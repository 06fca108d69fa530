"""One module a file format, and the manifest of a written dataset."""
