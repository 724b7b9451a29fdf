"""The learning loop: workers play, a coach trains, and they share nothing but a store."""
