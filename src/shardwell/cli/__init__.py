"""The `shardwell` command. One module a subcommand: each parses, calls the library and prints."""
