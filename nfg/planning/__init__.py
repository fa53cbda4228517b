"""The search for a contraction order. Planning uses only labels and sizes, never values."""
