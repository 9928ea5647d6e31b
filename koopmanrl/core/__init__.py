"""What every layer needs: errors, checks, storage, seeds and threads."""
