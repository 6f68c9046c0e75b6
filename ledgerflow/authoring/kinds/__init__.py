"""One module for each kind of node: how it is declared, built and drawn. `base.Kind` is their interface."""
