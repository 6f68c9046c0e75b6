"""One module for each kind of node: how it is declared, built and drawn. `base.NodeKind` is their interface."""
