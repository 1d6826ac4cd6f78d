"""Many small fits at once. Most of a small fit's time is overhead, which models of one structure can share."""
