"""What a sweep's trials have found: their scores, times, summary and warnings."""
