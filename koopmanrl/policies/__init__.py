"""The kinds of policy. Each acts, and saves itself."""
