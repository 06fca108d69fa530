"""What the formats share that are text: bytes to blocks of whole records, and the contract of a syntax."""
