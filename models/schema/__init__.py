"""The tables, and the migrations that build them."""
