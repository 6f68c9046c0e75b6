"""Writes values as stored data and reads them back, with no user code in the way. `catalog` picks a type's shapes."""
