"""Batches for training, in bounded memory."""
