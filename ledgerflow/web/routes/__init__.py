"""The API's routes. Each checks a role and makes a call to the client."""
