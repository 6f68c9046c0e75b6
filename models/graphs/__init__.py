"""The stored form of a workflow, and questions about its schemas."""
