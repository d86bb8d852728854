"""The `toolkit` command. Each subcommand is imported only when it is run."""
