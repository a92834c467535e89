"""The stored formats of artifacts and of the registry, and the code that reads them."""
