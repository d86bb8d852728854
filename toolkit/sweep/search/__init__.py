"""Search spaces and their points, which `tune` and `compare` share."""
