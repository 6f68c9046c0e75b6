"""What a person is told about an approval or a question. It is whole in itself, since they may not read the run."""
