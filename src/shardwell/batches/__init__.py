"""Kernels on Arrow record batches. Nothing here touches a file."""
