"""How each kind of node begins, goes on and ends."""
