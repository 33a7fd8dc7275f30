"""What the CLI and the console both do, with the user's own rights."""
