"""What every layer needs: errors, settings, logging and the retry policy."""
