"""How values are checked when they enter, and stored and restored unchanged from then on."""
