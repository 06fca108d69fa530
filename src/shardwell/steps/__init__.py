"""What happens to a stream of batches."""
