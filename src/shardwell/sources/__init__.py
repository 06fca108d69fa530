"""Where rows come from: files or a table in memory, as pieces that share one schema."""
