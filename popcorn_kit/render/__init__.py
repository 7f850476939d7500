"""Records in; terminal text, JSON or pictures out."""
