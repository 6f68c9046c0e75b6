"""The commands, a module for each job. What they share for reading and printing is one level up."""
